#!lua flags=no-writes
-- uses versions
-- Returns the version that a new run gets: the newest that has a live worker, or else the newest of all.
---@param graph string

return newest_served(graph) or redis.call('ZRANGE', keys.versions(graph), -1, -1)[1] or false
