-- Writing a schedule. A `change` is what `Stored.change` in store/schedules.py gives.

local function revision_of(schedule) return redis.call('HGET', keys.schedule(schedule), 'revision') or '' end

-- The caller has checked that the schedule still has the revision that was read.
local function store_schedule(change)
  local schedule = change.key
  local function score(index, value)
    if value then redis.call('ZADD', index, value, schedule) else redis.call('ZREM', index, schedule) end
  end
  local number = change.is_listed
    and (redis.call('ZSCORE', keys.schedules(''), schedule) or redis.call('INCR', keys.schedule_counter()))
  score(keys.schedules(''), number)
  score(keys.schedules(change.graph), number)
  score(keys.schedules_due(), change.look)
  score(keys.schedules_next(), change.next)
  redis.call(change.is_declared and 'SADD' or 'SREM', keys.declared(change.graph), change.name)
  if not change.is_listed then
    redis.call('ZREM', keys.schedules_failing(), schedule)
    redis.call('UNLINK', keys.schedule(schedule))
  end
  replace_blobs('schedule ' .. schedule, change.blobs or {})
  if change.row then
    redis.call('HSET', keys.schedule(schedule), 'row', change.row, 'revision', change.revision, 'graph', change.graph)
  end
end
