#!lua
-- uses limits
-- uses tickets
-- Takes: uid, ticket, a new token, worker, process id, lease seconds.
-- Returns the record's format, the graph's version, the work's key and the order; or only the format if it is newer;
-- or nothing if the ticket is gone, another's, or has just been parked.
-- A replay finds its own token and gets the same reply.

local uid, ticket, token, worker, pid, lease = take(), take(), take(), take(), take(), tonumber(take())

local function claim()
  local format = redis.call('HGET', run_key(uid), 'format')
  if is_newer(uid) then return {format} end
  local hold = get_hold(uid, ticket)
  if not is_good(hold, token) then
    -- If this is a replay, the heartbeat must not stop the process for a ticket that it never began.
    if redis.call('HDEL', holdings_key(worker), token) == 1 and hold and hold.token == token then
      drop_ticket(uid, ticket, hold)
    end
    if not hold or hold.state ~= 'sent' then return false end
    if hold.quota and not enter(uid, ticket, TICKET, hold.quota, hold.worker ~= nil) then
      leave_line(uid, ticket, hold)
      hold.state = 'parked'
      put_hold(uid, ticket, hold)
      return false
    end
    hold.token, hold.reports, hold.worker, hold.since = token, 0, worker, now
    redis.call('HSET', holdings_key(worker), token, member(uid, ticket) .. ' ' .. pid)
    add_fact(uid, ticket_fact(ticket, hold, {type = 'started', worker = worker}))
  end
  extend_lease(uid, ticket, hold, lease)
  return {format or '', hold.version, hold.work, redis.call('HGET', run_key(uid, 'orders'), ticket) or ''}
end

return guarded(uid, claim) or false
