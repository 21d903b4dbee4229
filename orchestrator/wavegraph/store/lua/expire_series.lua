#!lua flags=allow-oom
-- uses runs
-- uses series
-- Deletes what the series carry that have been idle for too long. Their runs stay. Returns how many it has handled.
---@param idle_seconds number
---@param most         number

local expired = redis.call('ZRANGE', keys.idle_series(), '-inf', now - idle_seconds, 'BYSCORE', 'LIMIT', 0, most)
for _, series in ipairs(expired) do
  redis.call('ZREM', keys.idle_series(), series)
  pcall(forget_carried, series)
end
return #expired
