#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- Deletes what the series carry that have been idle for too long. Their runs stay. Returns how many it has handled.
-- A schedule's times may be further apart than that, so its series is kept, and looked at again a period later.
---@param idle_seconds number
---@param most         number

local expired = redis.call('ZRANGE', keys.idle_series(), '-inf', now - idle_seconds, 'BYSCORE', 'LIMIT', 0, most)
for _, series in ipairs(expired) do
  local schedule = redis.pcall('HGET', keys.series(series), 'schedule')
  if type(schedule) == 'string' and redis.call('ZSCORE', keys.schedules(''), schedule) then
    redis.call('ZADD', keys.idle_series(), now, series)
  else
    redis.call('ZREM', keys.idle_series(), series)
    local latest = redis.pcall('HGET', keys.series(series), 'latest')
    if type(latest) == 'string' then redis.call('HSET', keys.series(series), 'expired', latest) end
    pcall(forget_carried, series)
  end
end
return #expired
