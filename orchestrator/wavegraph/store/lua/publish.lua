#!lua
-- Adds a version of a graph to the catalog. A version that is there already keeps the time at which it first appeared.
--
-- A version that has equivalents is no new code. It is placed just after the newest of them, so that it takes their
-- new runs, and takes none from a changed graph that was deployed since.
---@param graph       string
---@param version     string
---@param topology    string
---@param equivalents list    The other versions under which this topology is published.

redis.call('HSET', keys.topologies(), version, topology)
for _, equivalent in ipairs(equivalents) do
  local appeared = redis.call('ZSCORE', keys.versions(graph), equivalent)
  if appeared then redis.call('ZADD', keys.versions(graph), 'GT', seconds(appeared + 2e-6), version) end
end
redis.call('ZADD', keys.versions(graph), 'NX', now, version)
redis.call('SET', keys.version_graph(version), graph)
redis.call('ZADD', keys.served(), 'GT', now, version)
redis.call('SADD', keys.graphs(), graph)
