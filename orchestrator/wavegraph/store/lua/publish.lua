#!lua
-- Adds a version of a graph to the catalog. A version that is there already keeps the time at which it first appeared.
---@param graph    string
---@param version  string
---@param topology string

redis.call('HSETNX', keys.topologies(), version, topology)
redis.call('ZADD', keys.versions(graph), 'NX', now, version)
redis.call('SET', keys.version_graph(version), graph)
redis.call('ZADD', keys.served(), 'GT', now, version)
redis.call('SADD', keys.graphs(), graph)
