#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: uid, the revision that was read, the new revision, how many facts were used, the status, the graph's version,
-- and then the lists below. Returns nothing if another commit came first; otherwise the messages to send.
-- The checkpoint, its events and the plan of what comes next are stored together. Only this changes the revision.

local uid, read, revision, used, status, version = take(), take(), take(), tonumber(take()), take(), take()
local rows, gone, values, events = take_list(), take_list(), take_list(), take_list()
local starts, restarts, stops = take_list(), take_list(), take_list()
local timers, questions, spans, increments = take_list(), take_list(), take_list(), take_list()
local MOST_METRIC_FIELDS = 500

local sends = {}
local stored, requested, fault = unpack(redis.call('HMGET', run_key(uid), 'revision', 'requested', 'fault'))
if stored == revision then -- a replay, so its messages have yet to be sent
  for i = 1, #starts, 4 do send_if(sends, 'sent', uid, starts[i], tonumber(starts[i + 3])) end
  for i = 1, #restarts, 2 do send_if(sends, 'sent', uid, restarts[i], 0) end
  return sends
end
if stored ~= read or fault then return false end

-- Once the hash is full, nodes that it does not know yet are counted together, so a huge graph makes few series.
local function measure()
  local key, names = version_key(version, 'metrics'), {[''] = ''}
  for i = 1, #increments, 3 do
    local field, node, amount = unpack(increments, i, i + 2)
    if not names[node] then
      local is_known = redis.pcall('HEXISTS', key, 'node sum ' .. node) ~= 0
      names[node] = (is_known or redis.call('HLEN', key) < MOST_METRIC_FIELDS) and node or ''
    end
    count(version, field .. ' ' .. names[node], amount)
  end
end

local function store()
  local consumed = redis.call('HINCRBY', run_key(uid), 'consumed', used)
  call_with('HSET', run_key(uid, 'values'), values)
  call_with('RPUSH', run_key(uid, 'events'), events)
  for _, batch in ipairs(spans) do -- capped, so that a collector's outage cannot fill Redis
    redis.call('XADD', prefix .. 'spans', 'MAXLEN', '~', 50000, '*', 'spans', FORMAT .. ' ' .. batch)
  end
  call_with('HSET', run_key(uid), rows)
  call_with('HDEL', run_key(uid), gone)
  redis.call('HSET', run_key(uid), 'revision', revision)
  redis.call('HDEL', run_key(uid), 'errors')
  set_version(uid, version)
  if redis.call('HEXISTS', prefix .. 'heirs', version) == 1 then -- see forsaken.lua
    redis.call('SADD', version_key(version, 'unjudged'), uid)
  end
  measure()

  redis.call('LTRIM', run_key(uid, 'inbox'), used, -1)
  local has_more = redis.call('EXISTS', run_key(uid, 'inbox')) == 1
  if has_more then
    redis.call('ZADD', prefix .. 'due', now, uid)
  else
    redis.call('ZREM', prefix .. 'due', uid)
  end

  for i = 1, #starts, 4 do
    local ticket, order, hold, level = starts[i], starts[i + 1], cjson.decode(starts[i + 2]), tonumber(starts[i + 3])
    hold.reports, hold.lapsed_at = 0, 0
    redis.call('HSET', run_key(uid, 'orders'), ticket, order)
    if hold.position == 0 then redis.call('SADD', run_key(uid, 'chords'), hold.chord) end
    sends[#sends + 1] = join_line(uid, ticket, hold, level)
  end
  for _, ticket in ipairs(stops) do withdraw_ticket(uid, ticket) end
  for i = 1, #timers, 2 do
    local timer, time = timers[i], timers[i + 1]
    if time == '' then delist('timers', uid, timer) else enlist('timers', uid, timer, time) end
  end
  for i = 1, #questions, 2 do
    if questions[i + 1] == '' then
      delist('questions', uid, questions[i])
    else
      enlist('questions', uid, questions[i], redis.call('INCR', prefix .. 'asked'))
    end
  end
  -- Clients see an end only once the last facts are in the record, so its revision stands still for their retry.
  if (tonumber(requested) or 0) <= consumed and not (ENDED[status] and has_more) then set_status(uid, status) end

  for i = 1, #restarts, 2 do
    local ticket, order = restarts[i], restarts[i + 1]
    local hold = get_hold(uid, ticket)
    -- If it lapsed anew after the facts that were used, this order may lack the journal's latest entries.
    if hold and hold.state == 'lapsed' and hold.lapsed_at <= consumed then
      redis.call('HSET', run_key(uid, 'orders'), ticket, order)
      sends[#sends + 1] = join_line(uid, ticket, hold, 0)
    end
  end
  if #events > 0 then redis.pcall('PUBLISH', run_key(uid, 'events'), '') end
  return sends
end

return guarded(uid, store) or false
