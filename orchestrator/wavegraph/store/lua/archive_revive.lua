#!lua
-- uses runs
-- uses archive
-- Puts a version that only the archive has back in the catalog.
---@param graph      string
---@param version    string
---@param topology   string
---@param is_current boolean  New runs get it if the graph has no other version.

revive_version(graph, version, topology)
if is_current and redis.call('EXISTS', keys.versions(graph)) == 0 then
  redis.call('ZADD', keys.versions(graph), now, version)
  redis.call('SADD', keys.graphs(), graph)
end
