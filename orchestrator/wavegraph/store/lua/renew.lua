#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: worker, lease seconds, and a list of tokens, each with a verdict: alive, dead or handed_back.
-- Returns the tokens of the living whose ticket is gone or another's; the worker is to stop those, and call them dead.

local worker, lease, verdicts = take(), tonumber(take()), take_list()

-- Returns whether the holder may go on.
local function renew(uid, ticket, token, verdict)
  local hold = get_hold(uid, ticket)
  if not hold or hold.token ~= token then return false end
  if verdict ~= 'alive' then
    hold.token = nil
    put_hold(uid, ticket, hold)
    lapse(uid, ticket, hold, verdict == 'handed_back')
  elseif hold.state == 'stopping' then
    redis.call('ZADD', prefix .. 'leases', now + lease, member(uid, ticket))
  else
    extend_lease(uid, ticket, hold, lease)
    return true
  end
end

local unwanted = {}
for i = 1, #verdicts, 2 do
  local token, verdict = verdicts[i], verdicts[i + 1]
  local uid, ticket = string.match(redis.call('HGET', holdings_key(worker), token) or '', '^(%S+) (%S+)')
  if uid then
    local goes_on = guarded(uid, function() return renew(uid, ticket, token, verdict) end)
    if verdict ~= 'alive' then
      redis.call('HDEL', holdings_key(worker), token)
    elseif not goes_on then
      unwanted[#unwanted + 1] = token
    end
  end
end
return unwanted
