-- A run's inbox, its status and version, and its entries in the indexes that all runs share.

local function starts_with(text, start) return string.sub(text, 1, #start) == start end

-- Whether a run with these fields has a format or needs a feature that this release lacks.
local function is_newer(format, features)
  for feature in string.gmatch(features or '', '%S+') do
    if not FEATURES[feature] and not starts_with(feature, KEY_FEATURE) then return true end
  end
  return (tonumber(format) or 0) > FORMAT
end

local function needs_newer_release(uid)
  return is_newer(unpack(redis.pcall('HMGET', keys.run(uid), 'format', 'features')))
end

-- Whether a run with these features needs an encryption key that is not among `key_ids`. See store/ciphers.py.
local function lacks_key(features, key_ids)
  for key_id in string.gmatch(features or '', KEY_FEATURE .. '(%x+)') do
    if not string.find(key_ids or '', key_id, 1, true) then return true end
  end
  return false
end

-- Whether the run's "STATUS CHANGED" is no longer what the precondition of a request expects.
local function has_changed(uid, expected)
  if not expected then return false end
  local status, changed = unpack(redis.pcall('HMGET', keys.run(uid), 'status', 'changed'))
  return expected ~= (status or '') .. ' ' .. (changed or '')
end

-- Asks a coordinator to advance the run now. With 'RPUSH', the message goes ahead of those that are waiting.
local function wake(uid, push)
  redis.call(push or 'LPUSH', keys.queue(COORDINATORS), (string.gsub(WAKE_MESSAGE, 'UID', uid)))
end

-- Adds a fact to the inbox and marks the run as due. Returns how many facts are waiting.
local function push_fact(uid, fact, format)
  if starts_with(fact, CIPHERTEXT_PREFIX) then format = FORMAT end
  local stamped = string.format('%d %s %s', format or BASE_FORMAT, NOW, fact)
  local waiting = redis.call('RPUSH', keys.inbox(uid), stamped)
  redis.call('ZADD', keys.due(), 'LT', now + CALLBACK_SECONDS, uid)
  return waiting
end

-- The same, and returns the fact's number among all that the run has had.
local function add_fact(uid, fact, format)
  return push_fact(uid, fact, format) + tonumber(redis.call('HGET', keys.run(uid), 'consumed') or 0)
end

-- Adds a message to the outbox, and returns its entry. The number is padded, so that those of one moment keep their order.
local function post(topic, text, delay)
  local entry = string.format('%015d %s ', redis.call('INCR', keys.outbox_counter()), topic) .. text
  redis.call('ZADD', keys.outbox(), now + (delay or 0), entry)
  return entry
end

-- Asks for a parent's wait and its child to be looked at. `link` is "UID WAIT". See coordinator/jobs/children.py.
local function post_link(link)
  local parent, wait = split(link)
  if parent then post(CHILDREN_TOPIC, BASE_FORMAT .. ' ' .. cjson.encode({{parent = parent, wait = wait}})) end
end

-- Asks for a series to be looked at. See coordinator/jobs/series.py.
local function post_series(series, delay)
  return post(TURNS_TOPIC, BASE_FORMAT .. ' ' .. cjson.encode({series}), delay)
end

local function leave_queue(series, uid)
  if redis.call('ZREM', keys.series_queue(series), uid) == 0 then return end
  local live, is_kept = unpack(redis.call('HMGET', keys.series(series), 'live', 'uid'))
  if live == uid then redis.call('HDEL', keys.series(series), 'live') end
  if is_kept and redis.call('EXISTS', keys.series_queue(series)) == 0 then
    redis.call('ZADD', keys.idle_series(), now, series)
  end
  post_series(series)
end

-- Keeps a series' queue in step with the status of one of its runs. See store/series.py.
local function update_queue(series, uid, number, old, status)
  if ENDED[status] then
    if status == 'done' and number > tonumber(redis.call('HGET', keys.series(series), 'deleted') or 0) then
      redis.call('HSET', keys.series(series), 'done', member(uid, seconds(now)))
    end
    leave_queue(series, uid)
  elseif not old or ENDED[old] then
    redis.call('ZADD', keys.series_queue(series), number, uid)
    redis.call('ZREM', keys.idle_series(), series)
    redis.call('HSETNX', keys.series(series), 'uid', uid)
    if old then post_series(series) end
  end
end

-- Adds to a counter of store/metrics.py. It uses pcall, so that a damaged counter fails no run.
local function count(version, field, amount)
  if version then redis.pcall('HINCRBY', keys.metrics(version), field, amount) end
end

-- Tells the clients that wait for the run to read it again.
local function notify_clients(uid)
  redis.pcall('PUBLISH', keys.status_channel(uid), '')
  redis.pcall('PUBLISH', keys.events_channel(uid), '')
end

-- Records how a schedule's run has ended, where it outlasts the run. A cancel is neither a failure nor a recovery.
local function note_outcome(schedule, id, status)
  if not redis.call('ZSCORE', keys.schedules(''), schedule) then return end
  redis.pcall('HSET', keys.schedule(schedule), 'run', id or '', 'status', status, 'ended', seconds(now))
  if status == 'done' then
    redis.pcall('HDEL', keys.schedule(schedule), 'failures')
    redis.call('ZREM', keys.schedules_failing(), schedule)
  elseif status ~= 'cancelled' then
    redis.pcall('HINCRBY', keys.schedule(schedule), 'failures', 1)
    redis.call('ZADD', keys.schedules_failing(), 'NX', now, schedule)
  end
end

-- Sets the status that clients see, and updates the indexes. It also works on a run whose fields are damaged.
local function set_status(uid, status)
  local old, id, graph, number, version, caller, schedule, series = unpack(
    redis.call('HMGET', keys.run(uid), 'status', 'id', 'graph', 'number', 'version', 'caller', 'schedule', 'series'))
  if old == status then return end
  redis.call('HSET', keys.run(uid), 'status', status, 'changed', seconds(now))
  for _, name in ipairs({'', graph or ''}) do
    if old then redis.call('ZREM', keys.index(old, name), uid) end
    redis.call('ZADD', keys.index(status, name), tonumber(number) or 0, uid)
  end
  if version then redis.call(ENDED[status] and 'SREM' or 'SADD', keys.unfinished(version), uid) end
  if ENDED[status] then
    redis.call('UNLINK', keys.private(uid))
    redis.call('ZADD', keys.ended(), now, uid)
    count(version, 'ended total ' .. status, 1)
    if caller then post_link(caller) end
    if schedule then note_outcome(schedule, id, status) end
  elseif ENDED[old] then
    redis.call('ZREM', keys.ended(), uid)
  end
  if series then pcall(update_queue, series, uid, tonumber(number) or 0, old, status) end
  if status ~= 'running' then notify_clients(uid) end
end

local function set_version(uid, version)
  local old, status = unpack(redis.call('HMGET', keys.run(uid), 'version', 'status'))
  if old == version then return end
  redis.call('HSET', keys.run(uid), 'version', version)
  for _, key_of in ipairs({keys.version_runs, not ENDED[status] and keys.unfinished or nil}) do
    if old then redis.call('SREM', key_of(old), uid) end
    redis.call('SADD', key_of(version), uid)
  end
end

-- The indexes of the run's labels. See store/labels.py.
local function label_indexes(uid)
  local indexes, digests = {}, unpack(redis.pcall('HMGET', keys.run(uid), 'labelled'))
  for digest in string.gmatch(digests or '', '%S+') do indexes[#indexes + 1] = keys.labelled(digest) end
  return indexes
end

-- Timers and open questions are listed twice: in a sorted set for all runs, and in a set of the run's own, from which
-- a delete finds them.
local TIMERS = {shared = keys.timers, own = keys.run_timers}
local QUESTIONS = {shared = keys.questions, own = keys.run_questions}

local function add_entry(index, uid, name, score)
  redis.call('ZADD', index.shared(), score, member(uid, name))
  redis.call('SADD', index.own(uid), name)
end

-- Returns whether the entry was there. If an answer races with its question's timeout, the one that removes it wins.
local function remove_entry(index, uid, name)
  redis.call('SREM', index.own(uid), name)
  return redis.call('ZREM', index.shared(), member(uid, name)) == 1
end
