#!lua
-- uses limits
-- uses tickets
-- Takes: uid, ticket, token, worker, lease seconds, the report's number under this token, whether it is the outcome,
-- whether a coordinator should hear at once, the fact, values, private values.
-- Returns 1 if it is stored and 0 if the token is no longer good. A replay is not stored twice.

local uid, ticket, token, worker, lease = take(), take(), take(), take(), tonumber(take())
local number, is_outcome, is_urgent, fact = tonumber(take()), take() == '1', take() == '1', take()
local values, private = take_list(), take_list()

local function report()
  local hold = get_hold(uid, ticket)
  if not is_good(hold, token) then
    if is_outcome and hold and hold.token == token then drop_ticket(uid, ticket, hold) end -- it has stopped
    -- Only a stored outcome, or the worker's own heartbeat, takes a token out of its holdings.
    return is_outcome and 1 - redis.call('HEXISTS', holdings_key(worker), token) or 0
  end
  if number <= hold.reports then return 1 end

  call_with('HSET', run_key(uid, 'values'), values)
  call_with('HSET', run_key(uid, 'private'), private)
  add_fact(uid, fact)
  if is_outcome then
    drop_ticket(uid, ticket, hold)
    redis.call('HDEL', holdings_key(worker), token)
  else
    hold.reports = number
    extend_lease(uid, ticket, hold, lease)
  end
  if is_urgent then nudge(uid) end
  return 1
end

return guarded(uid, report) or 0
