#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- uses audit
-- Deletes what a series carries, and cancels its runs, which then carry nothing. The caller deletes those next.
-- Returns the number of its latest run, or nothing if it is busy.
---@param series string
---@param uid    string?  Of the series, as the caller found it. So a replay spares a new series of the same name.
---@param force  boolean
---@param audit_entry string  Added to the audit log, with the graph, if the series exists.

local head = keys.series(series)
local current, latest, deleted = unpack(redis.call('HMGET', head, 'uid', 'latest', 'deleted'))
if current ~= (uid or false) then return deleted or 0 end
local is_busy = redis.call('EXISTS', keys.series_queue(series)) == 1
if is_busy and not force then return false end
if current then
  local entry = cjson.decode(audit_entry)
  entry.graph = redis.call('HGET', head, 'graph') or nil
  audit('delete_series', cjson.encode(entry))
end
if latest then redis.call('HSET', head, 'deleted', latest, 'replaced', latest) end
redis.call('HDEL', head, 'graph')
forget_carried(series)
if is_busy then post_series(series) end
redis.pcall('PUBLISH', keys.series_channel(series), '')
return latest or 0
