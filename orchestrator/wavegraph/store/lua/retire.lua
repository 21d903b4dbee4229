#!lua flags=allow-oom
-- uses versions
-- Takes: version, for how many seconds it must have been idle, its broker queues, the levels of priority.
-- Takes the version out of the catalog with its queues, unless it has come into use again.

local version, idle, queues, levels = take(), tonumber(take()), take_list(), take_list()

local graph = graph_if_retired(version, idle)
if not graph then return end
for _, queue in ipairs(queues) do
  for _, level in ipairs(levels) do redis.call('UNLINK', line_key(line_of(queue, tonumber(level)))) end
end
redis.call('UNLINK', version_key(version, 'graph'), version_key(version, 'metrics'), prefix .. 'serving:' .. version)
redis.call('HDEL', prefix .. 'topologies', version)
redis.call('ZREM', prefix .. 'versions:' .. graph, version)
redis.call('ZREM', prefix .. 'served', version)
