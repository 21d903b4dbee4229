-- Whose turn it is in a series, and who reads its carried values. Include it after `blobs` and `runs`. See store/series.py.

-- Says that a run or the series itself has no more use for a store of values. The last reader deletes it.
local function release_store(store, reader)
  if not store then return end
  redis.call('SREM', keys.carried_readers(store), reader)
  if redis.call('EXISTS', keys.carried_readers(store)) == 0 then redis.call('UNLINK', keys.carried_values(store)) end
end

-- Deletes what is left of a series that has no runs, and has been deleted or has expired.
local function tidy_series(series)
  if redis.call('EXISTS', keys.series_runs(series)) == 0 and not redis.call('ZSCORE', keys.idle_series(), series)
    and redis.call('HEXISTS', keys.series(series), 'archived') == 0 then
    redis.call('UNLINK', keys.series(series), keys.series_stopping(series))
  end
end

local function forget_carried(series)
  release_store(redis.call('HGET', keys.series(series), 'store'), 'series')
  release_blobs('series ' .. series)
  redis.call('HDEL', keys.series(series), 'uid', 'schedule', 'done', 'carried', 'store', 'bytes', 'first_bytes')
  redis.call('ZREM', keys.idle_series(), series)
  tidy_series(series)
end

-- Whether the code of a revoked task may still be running. Each counts until the lease that it had then runs out.
local function has_stopping_task(series)
  local key = keys.series_stopping(series)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  for _, task in ipairs(redis.call('ZRANGE', key, 0, 999)) do
    if redis.call('ZSCORE', keys.leases(), task) then return true end
    redis.call('ZREM', key, task)
  end
  return redis.call('EXISTS', key) == 1
end

-- Has the series looked at again in a moment, unless such a message is waiting. Otherwise each run that had ended would
-- keep a message of its own going round. One that a coordinator has taken no longer has the time that it was posted for.
local function poll_series(series)
  local POLL_SECONDS = 0.05
  local due, entry = split(redis.call('HGET', keys.series(series), 'poll') or '')
  if entry and redis.call('ZSCORE', keys.outbox(), entry) == due then return end
  entry = post_series(series, POLL_SECONDS)
  redis.call('HSET', keys.series(series), 'poll', member(redis.call('ZSCORE', keys.outbox(), entry), entry))
end

-- Gives the turn to the first run in the queue, unless it has it already, or something has to happen first.
-- Whatever that is, a message about the series follows it.
local function give_turn(series)
  local uid, number = unpack(redis.call('ZRANGE', keys.series_queue(series), 0, 0, 'WITHSCORES'))
  local live, done, replaced, carried, store =
    unpack(redis.call('HMGET', keys.series(series), 'live', 'done', 'replaced', 'carried', 'store'))
  if not uid then return end
  local status = redis.pcall('HGET', keys.run(uid), 'status')
  if type(status) ~= 'string' or ENDED[status] then -- It is damaged, or a release without series has ended it.
    return leave_queue(series, uid)
  end
  if tonumber(number) <= (tonumber(replaced) or 0) then -- Its cancel may be missing, after a failover.
    return redis.pcall('SISMEMBER', keys.requests(uid), REPLACED) == 0 and poll_series(series)
  end
  if live == uid or done then return end
  if has_stopping_task(series) then return poll_series(series) end
  redis.call('HSET', keys.series(series), 'live', uid)
  -- A run that is retried has had its turn before, and goes on with the values that it was given then.
  if store and redis.call('HSETNX', keys.run(uid), 'store', store) == 1 then
    redis.call('SADD', keys.carried_readers(store), uid)
  end
  hold_blobs_for_run(uid, blobs_of('series ' .. series))
  add_fact(uid, '{"type":"turn_came","series":' .. cjson.encode(series) .. ',"carried":' .. (carried or '{}') .. '}', FORMAT)
  return uid
end

-- Why a run may not join: 'other_graph' and that graph's name, 'busy' or 'full'. Returns nothing if it may.
local function series_refusal(series, graph, if_busy, most_queued)
  local owner, replaced = unpack(redis.call('HMGET', keys.series(series), 'graph', 'replaced'))
  if owner and owner ~= graph then return {'other_graph', owner} end
  if if_busy == 'reject' and redis.call('EXISTS', keys.series_queue(series)) == 1 then return {'busy'} end
  local ahead = redis.call('ZCOUNT', keys.series_queue(series), '(' .. (replaced or 0), '+inf')
  if if_busy == 'queue' and ahead > most_queued then return {'full'} end
end

-- Adds a run that has just been stored. `set_status` has put it in the queue.
local function join_series(series, uid, graph, number, if_busy)
  redis.call('HSET', keys.series(series), 'graph', graph, 'latest', number)
  redis.call('ZADD', keys.series_runs(series), number, uid)
  if redis.call('ZCARD', keys.series_queue(series)) == 1 then
    give_turn(series)
  elseif if_busy == 'replace' then
    redis.call('HSET', keys.series(series), 'replaced', number - 1)
    post_series(series)
  end
  redis.pcall('PUBLISH', keys.series_channel(series), '')
end
