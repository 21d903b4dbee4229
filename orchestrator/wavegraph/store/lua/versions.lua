-- The graph's newest version that has a live worker, if any has.
local function newest_served(graph)
  for _, version in ipairs(redis.call('ZRANGE', prefix .. 'versions:' .. graph, 0, -1, 'REV')) do
    if redis.call('ZCOUNT', prefix .. 'serving:' .. version, now, '+inf') > 0 then return version end
  end
end

-- Returns the version's graph if nothing needs the version: it has no run, has had no worker for `idle` seconds, and
-- is not that graph's newest.
local function graph_if_retired(version, idle)
  local graph = redis.call('GET', version_key(version, 'graph'))
  local served = redis.call('ZSCORE', prefix .. 'served', version)
  return graph and served and tonumber(served) <= now - idle
    and redis.call('EXISTS', version_key(version, 'runs')) == 0
    and redis.call('ZRANGE', prefix .. 'versions:' .. graph, -1, -1)[1] ~= version
    and graph
end
