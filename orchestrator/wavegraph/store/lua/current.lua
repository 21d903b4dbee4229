#!lua flags=no-writes
-- uses versions
-- Returns the version that a new run gets: the newest that has a live worker, or else the newest of all. With it comes
-- a checksum of its topology, which tells a client whether its cached copy is out of date.
---@param graph string

local version = newest_served(graph) or redis.call('ZRANGE', keys.versions(graph), -1, -1)[1]
if not version then return false end
return {version, redis.sha1hex(redis.call('HGET', keys.topologies(), version) or '')}
