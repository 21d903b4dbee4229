#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- Gives the next run of a series its turn, if that has come.
---@param series    string
---@param cancelled number?  The caller has cancelled the replaced runs up to this number. More of them may be left.

if cancelled and redis.call('EXISTS', keys.series(series)) == 1 then
  local known, replaced = unpack(redis.call('HMGET', keys.series(series), 'cancelled', 'replaced'))
  cancelled = math.max(cancelled, tonumber(known) or 0)
  redis.call('HSET', keys.series(series), 'cancelled', cancelled)
  if redis.call('ZCOUNT', keys.series_queue(series), '(' .. cancelled, replaced or 0) > 0 then post_series(series) end
end
local uid = give_turn(series)
if uid then wake(uid) end
