-- Put after limits.lua in scripts that handle tickets. A ticket is an order that is out, and its hold says where:
--
--   parked ◀─no room─▶ sent ──claim──▶ held ──lease runs out──▶ lapsed ──commit──▶ sent
--                                        └──withdrawn while it has a place──▶ stopping
--
-- A token stays good until a claim replaces it, so a holder that was only slow gets its hold back by speaking up.
-- One that had a place in a limit does not, since the place goes to another.

local FIELDS = {state = 'string', work = 'string', version = 'string', queue = 'string', line = 'string',
  chord = 'string', position = 'number', size = 'number', reports = 'number', lapsed_at = 'number'}
local STATES = {sent = true, parked = true, held = true, lapsed = true, stopping = true}

-- Nothing if there is none, or none that can be read.
local function read_hold(uid, ticket)
  local hold = decode(redis.call('HGET', run_key(uid, 'holds'), ticket))
  if not hold or not STATES[hold.state] or (hold.quota and not is_quota(hold.quota)) then return nil end
  for field, kind in pairs(FIELDS) do
    if type(hold[field]) ~= kind then return nil end
  end
  return hold
end

local function put_hold(uid, ticket, hold) redis.call('HSET', run_key(uid, 'holds'), ticket, cjson.encode(hold)) end

local function leave_line(uid, ticket, hold)
  if hold.state == 'sent' then redis.call('ZREM', prefix .. 'sent:' .. hold.line, member(uid, ticket)) end
end

local function drop_ticket(uid, ticket, hold)
  if hold then leave_line(uid, ticket, hold) end
  leave_all(uid, ticket)
  redis.call('ZREM', prefix .. 'leases', member(uid, ticket))
  redis.call('HDEL', run_key(uid, 'holds'), ticket)
  redis.call('HDEL', run_key(uid, 'orders'), ticket)
end

-- Its holder learns of this only with its next heartbeat, and keeps its places until it has really stopped.
local function withdraw_ticket(uid, ticket)
  local hold = read_hold(uid, ticket)
  local is_running = hold and (hold.state == 'held' or hold.state == 'stopping')
  if is_running and redis.call('EXISTS', stays_key(uid, ticket)) == 1 then
    hold.state = 'stopping'
    put_hold(uid, ticket, hold)
  else
    drop_ticket(uid, ticket, hold)
  end
end

-- Calls `act` for each of the run's tickets, whatever has become of its keys.
local function for_tickets(uid, act)
  for _, key in ipairs({run_key(uid, 'holds'), run_key(uid, 'orders')}) do
    if redis.call('TYPE', key).ok ~= 'hash' then redis.call('UNLINK', key) end
  end
  for _, key in ipairs({run_key(uid, 'holds'), run_key(uid, 'orders')}) do
    for _, ticket in ipairs(redis.call('HKEYS', key)) do pcall(act, uid, ticket) end
  end
end

-- Ends the run as failed, saying why. Its record and inbox stay, so a retry takes up where it stopped.
local function give_up(uid, fault)
  redis.call('ZREM', prefix .. 'due', uid)
  for_tickets(uid, withdraw_ticket)
  if redis.call('TYPE', run_key(uid)).ok ~= 'hash' or ENDED[redis.call('HGET', run_key(uid), 'status')] then return end
  redis.call('HSET', run_key(uid), 'fault', fault)
  set_status(uid, 'failed')
end

-- Returns what `act` does. If it raises, that fails this run, and the script goes on for the others.
local function guarded(uid, act)
  local ok, result = pcall(act)
  if ok then return result end
  local problem = type(result) == 'table' and result.err or tostring(result)
  pcall(give_up, uid, "the run's keys in Redis are damaged: " .. problem)
end

-- Nothing if the ticket is gone. Nor if its hold cannot be read, which would leave the run waiting for ever.
local function get_hold(uid, ticket)
  local hold = read_hold(uid, ticket)
  if hold or redis.call('HEXISTS', run_key(uid, 'orders'), ticket) == 0 then return hold end
  if is_newer(uid) then
    redis.call('ZADD', prefix .. 'leases', now + 1, member(uid, ticket)) -- where a newer coordinator will find it
  else
    give_up(uid, 'the hold of ticket ' .. ticket .. ' is damaged')
    drop_ticket(uid, ticket)
  end
  return nil
end

local function is_good(hold, token) return hold and hold.token == token and hold.state ~= 'stopping' end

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
  local traceparent = type(hold.traceparent) == 'string' and hold.traceparent or ''
  return {uid, tonumber(ticket), hold.queue, level, hold.chord, hold.position, hold.size, stamp, traceparent}
end

local function send_if(sends, state, uid, ticket, level)
  local hold = get_hold(uid, ticket)
  if hold and hold.state == state then sends[#sends + 1] = join_line(uid, ticket, hold, level) end
end

local function extend_lease(uid, ticket, hold, lease)
  leave_line(uid, ticket, hold)
  hold.state = 'held'
  put_hold(uid, ticket, hold)
  redis.call('ZADD', prefix .. 'leases', now + lease, member(uid, ticket))
end

local function ticket_fact(ticket, hold, fact)
  fact.work, fact.ticket = hold.work, tonumber(ticket)
  return cjson.encode(fact)
end

local function lapse(uid, ticket, hold, handed_back)
  redis.call('ZREM', prefix .. 'leases', member(uid, ticket))
  if hold.state == 'stopping' then return drop_ticket(uid, ticket, hold) end
  if hold.state ~= 'held' then return end
  if leave_all(uid, ticket) then hold.token = nil end
  if not handed_back then count(redis.call('HGET', run_key(uid), 'version'), 'expired total ', 1) end
  hold.state = 'lapsed'
  hold.lapsed_at = add_fact(uid, ticket_fact(ticket, hold, {type = 'lost', handed_back = handed_back}))
  put_hold(uid, ticket, hold)
  nudge(uid)
end
