#!lua flags=allow-oom
-- Stores the schedules that a worker's code declares for a graph. A declaration that is there already keeps the time at
-- which it first appeared, so the restart of an old worker does not make it the newest.
-- Returns the names of the graph's schedules that any declaration has made.
---@param graph       string
---@param version     string
---@param id          string
---@param declaration string

redis.call('HSET', keys.declarations(), id, declaration)
redis.call('ZADD', keys.version_declarations(version), 'NX', now, id)
return redis.call('SMEMBERS', keys.declared(graph))
