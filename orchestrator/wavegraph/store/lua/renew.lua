#!lua flags=allow-oom
-- uses tickets
-- Takes: worker, lease seconds, and a list of tokens, each with a verdict: alive, dead or handed_back.
-- Returns the tokens of the living whose ticket is gone or another's; the worker is to stop those, and call them dead.

local worker, lease, verdicts = take(), tonumber(take()), take_list()

local unwanted = {}
for i = 1, #verdicts, 2 do
  local token, verdict = verdicts[i], verdicts[i + 1]
  local holding = redis.call('HGET', holdings_key(worker), token)
  if holding then
    local uid, ticket = string.match(holding, '^(%S+) (%S+)')
    local hold = get_hold(uid, ticket)
    local is_good = hold and hold.token == token
    if verdict ~= 'alive' then
      redis.call('HDEL', holdings_key(worker), token)
      if is_good then
        hold.token = nil
        put_hold(uid, ticket, hold)
        lapse(uid, ticket, hold, verdict == 'handed_back')
      end
    elseif is_good then
      extend_lease(uid, ticket, hold, lease)
    else
      unwanted[#unwanted + 1] = token
    end
  end
end
return unwanted
