#!lua flags=no-writes
-- Returns a run's format, features, revision, status and fault for a client, and its whole hash if that is small.
---@param uid          string
---@param most_rows    number
---@param at_rest_only boolean  Leave the hash out while the run is running.

local format, features, revision, status, fault =
  unpack(redis.call('HMGET', keys.run(uid), 'format', 'features', 'revision', 'status', 'fault'))
local send_rows = not (at_rest_only and status == 'running') and redis.call('HLEN', keys.run(uid)) <= most_rows
return {format, features, revision, status, fault, send_rows and redis.call('HGETALL', keys.run(uid))}
