#!lua flags=allow-oom
-- uses versions
-- Removes a version from the catalog, with its queues, unless it has come into use again.
---@param version      string
---@param idle_seconds number  For how long it must have had no worker.
---@param queues       list    Its priority queues.

local graph = graph_if_unused(version, idle_seconds)
if not graph then return end
for _, queue in ipairs(queues) do redis.call('UNLINK', keys.queue(queue)) end
redis.call('UNLINK', keys.version_graph(version), keys.metrics(version), keys.serving(version))
for _, declaration in ipairs(redis.call('ZRANGE', keys.version_declarations(version), 0, -1)) do
  redis.call('HDEL', keys.declarations(), declaration)
  redis.call('UNLINK', keys.serving(declaration))
end
redis.call('UNLINK', keys.version_declarations(version))
redis.call('HDEL', keys.topologies(), version)
redis.call('ZREM', keys.versions(graph), version)
redis.call('ZREM', keys.served(), version)
