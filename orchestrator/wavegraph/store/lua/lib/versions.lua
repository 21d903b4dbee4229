-- Returns the graph's newest version that has a live worker, if there is one.
local function newest_served(graph)
  for _, version in ipairs(redis.call('ZRANGE', keys.versions(graph), 0, -1, 'REV')) do
    if redis.call('ZCOUNT', keys.serving(version), now, '+inf') > 0 then return version end
  end
end

-- Returns the version's graph if nothing needs the version: it has no run, has had no worker for `idle_seconds`, and
-- is not that graph's newest.
local function graph_if_unused(version, idle_seconds)
  local graph = redis.call('GET', keys.version_graph(version))
  local served = redis.call('ZSCORE', keys.served(), version)
  return graph and served and tonumber(served) <= now - idle_seconds
    and redis.call('EXISTS', keys.version_runs(version)) == 0
    and redis.call('ZRANGE', keys.versions(graph), -1, -1)[1] ~= version
    and graph
end
