#!lua flags=allow-oom
-- uses tickets
-- Takes: uid, the revision that was read, the new revision, how many facts were used, the status, and then the lists
-- below. Returns nothing if another commit came first; otherwise the messages to send.
-- The checkpoint, its events and the plan of what comes next are stored together. Only this changes the revision.

local uid, read, revision, used, status = take(), take(), take(), tonumber(take()), take()
local rows, gone, values, events = take_list(), take_list(), take_list(), take_list()
local starts, restarts, stops = take_list(), take_list(), take_list()
local timers, questions = take_list(), take_list()

local stored, requested, fault = unpack(redis.call('HMGET', run_key(uid), 'revision', 'requested', 'fault'))
if stored == revision then return {} end -- a replay; the sweep will find that its messages were never sent
if stored ~= read or fault then return false end

redis.call('HSET', run_key(uid), 'revision', revision)
redis.call('HDEL', run_key(uid), 'errors')
call_with('HSET', run_key(uid), rows)
call_with('HDEL', run_key(uid), gone)
call_with('HSET', run_key(uid, 'values'), values)
call_with('RPUSH', run_key(uid, 'events'), events)

local consumed = redis.call('HINCRBY', run_key(uid), 'consumed', used)
redis.call('LTRIM', run_key(uid, 'inbox'), used, -1)
if redis.call('EXISTS', run_key(uid, 'inbox')) == 1 then
  redis.call('ZADD', prefix .. 'due', now, uid)
else
  redis.call('ZREM', prefix .. 'due', uid)
end

local sends = {}
for i = 1, #starts, 4 do
  local ticket, order, hold, level = unpack(starts, i, i + 3)
  redis.call('HSET', run_key(uid, 'orders'), ticket, order)
  sends[#sends + 1] = join_line(uid, ticket, cjson.decode(hold), tonumber(level))
end
for i = 1, #restarts, 2 do
  local ticket, order = unpack(restarts, i, i + 1)
  local hold = get_hold(uid, ticket)
  -- If it lapsed anew after the facts that were used, this order may lack the journal's latest entries.
  if hold and hold.state == 'lapsed' and hold.lapsed_at <= consumed then
    redis.call('HSET', run_key(uid, 'orders'), ticket, order)
    sends[#sends + 1] = join_line(uid, ticket, hold, 0)
  end
end
for _, ticket in ipairs(stops) do
  local hold = get_hold(uid, ticket)
  if hold then drop_ticket(uid, ticket, hold) end
end
for i = 1, #timers, 2 do
  if timers[i + 1] == '' then
    redis.call('ZREM', prefix .. 'timers', member(uid, timers[i]))
  else
    redis.call('ZADD', prefix .. 'timers', timers[i + 1], member(uid, timers[i]))
  end
end
for i = 1, #questions, 2 do
  if questions[i + 1] == '' then
    close_question(uid, questions[i])
  else
    redis.call('ZADD', prefix .. 'questions', redis.call('INCR', prefix .. 'asked'), member(uid, questions[i]))
  end
end

if tonumber(requested or 0) <= consumed then set_status(uid, status) end
if #events > 0 then redis.pcall('PUBLISH', run_key(uid, 'events'), '') end
return sends
