#!lua
-- Returns the uid of a series. If there is none of that name, it makes an empty one, which expires like any other.
---@param series string
---@param uid    string  Random.

if redis.call('HSETNX', keys.series(series), 'uid', uid) == 1 and redis.call('EXISTS', keys.series_queue(series)) == 0 then
  redis.call('ZADD', keys.idle_series(), now, series)
end
return redis.call('HGET', keys.series(series), 'uid')
