#!lua
-- uses tickets
-- Takes: uid, ticket, a new token, worker, process id, lease seconds.
-- Returns the record's format, the graph's version, the work's key and the order; or nothing if the ticket is gone or
-- another's.
-- A replay finds its own token and gets the same reply.

local uid, ticket, token, worker, pid, lease = take(), take(), take(), take(), take(), tonumber(take())

local hold = get_hold(uid, ticket)
if not hold then return false end
if hold.token ~= token then
  if hold.state ~= 'sent' then return false end
  hold.token, hold.reports, hold.worker, hold.since = token, 0, worker, now
  redis.call('HSET', holdings_key(worker), token, member(uid, ticket) .. ' ' .. pid)
  add_fact(uid, ticket_fact(ticket, hold, {type = 'started', worker = worker}))
end
extend_lease(uid, ticket, hold, lease)
return {redis.call('HGET', run_key(uid), 'format'), hold.version, hold.work,
  redis.call('HGET', run_key(uid, 'orders'), ticket) or ''}
