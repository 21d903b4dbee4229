#!lua flags=no-writes
-- uses versions
-- Takes: graph. Returns its newest version that has a live worker; failing that its newest; failing that nothing.

local graph = take()
return newest_served(graph) or redis.call('ZRANGE', prefix .. 'versions:' .. graph, -1, -1)[1] or false
