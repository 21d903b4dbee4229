#!lua
-- Takes: graph, version, topology. A version keeps the time at which it first appeared.

local graph, version, topology = take(), take(), take()

redis.call('HSETNX', prefix .. 'topologies', version, FORMAT .. ' ' .. topology)
redis.call('ZADD', prefix .. 'versions:' .. graph, 'NX', now, version)
redis.call('SET', version_key(version, 'graph'), graph)
redis.call('ZADD', prefix .. 'served', 'GT', now, version)
redis.call('SADD', prefix .. 'graphs', graph)
