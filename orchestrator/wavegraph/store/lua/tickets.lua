-- Put after the prelude in scripts that handle tickets. A ticket is an order that is out, and its hold says where:
--
--   sent ──claim──▶ held ──lease runs out──▶ lapsed ──commit──▶ sent
--
-- A token stays good until a claim replaces it, so a holder that was only slow gets its hold back by speaking up.

local function member(uid, ticket) return uid .. ' ' .. ticket end

local function get_hold(uid, ticket)
  local text = redis.call('HGET', run_key(uid, 'holds'), ticket)
  if not text then return nil end
  local ok, hold = pcall(cjson.decode, text)
  return ok and type(hold) == 'table' and hold or nil
end

local function put_hold(uid, ticket, hold) redis.call('HSET', run_key(uid, 'holds'), ticket, cjson.encode(hold)) end

local function leave_line(uid, ticket, hold)
  if hold.state == 'sent' then redis.call('ZREM', prefix .. 'sent:' .. hold.line, member(uid, ticket)) end
end

-- Notes that the ticket's message is about to be sent, and returns what to send (see routing.Send).
local stamps = 0
local function join_line(uid, ticket, hold, level)
  leave_line(uid, ticket, hold)
  stamps = stamps + 1
  local stamp = seconds(now + stamps * 1e-6)
  hold.state, hold.line = 'sent', line_of(hold.queue, level)
  put_hold(uid, ticket, hold)
  redis.call('ZADD', prefix .. 'sent:' .. hold.line, stamp, member(uid, ticket))
  redis.call('SADD', prefix .. 'lines', hold.line)
  return {uid, tonumber(ticket), hold.queue, level, hold.chord, hold.position, hold.size, stamp}
end

local function extend_lease(uid, ticket, hold, lease)
  leave_line(uid, ticket, hold)
  hold.state = 'held'
  put_hold(uid, ticket, hold)
  redis.call('ZADD', prefix .. 'leases', now + lease, member(uid, ticket))
end

local function drop_ticket(uid, ticket, hold)
  leave_line(uid, ticket, hold)
  redis.call('ZREM', prefix .. 'leases', member(uid, ticket))
  redis.call('HDEL', run_key(uid, 'holds'), ticket)
  redis.call('HDEL', run_key(uid, 'orders'), ticket)
end

local function ticket_fact(ticket, hold, fact)
  fact.work, fact.ticket = hold.work, tonumber(ticket)
  return cjson.encode(fact)
end

local function lapse(uid, ticket, hold, handed_back)
  redis.call('ZREM', prefix .. 'leases', member(uid, ticket))
  if hold.state ~= 'held' then return end
  hold.state = 'lapsed'
  hold.lapsed_at = add_fact(uid, ticket_fact(ticket, hold, {type = 'lost', handed_back = handed_back}))
  put_hold(uid, ticket, hold)
  nudge(uid)
end

local function holdings_key(worker) return prefix .. 'holdings:' .. worker end
