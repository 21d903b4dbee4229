#!lua flags=no-writes
-- uses versions
-- Takes: for how many seconds ended runs are kept, the same for idle versions, and the most runs to return.
-- Returns the runs and the versions that may go. Deleting checks each again.

local keep, idle, most = tonumber(take()), tonumber(take()), tonumber(take())

local versions = {}
for _, version in ipairs(redis.call('ZRANGE', prefix .. 'served', '-inf', now - idle, 'BYSCORE')) do
  if graph_if_retired(version, idle) then versions[#versions + 1] = version end
end
return {redis.call('ZRANGE', prefix .. 'ended', '-inf', now - keep, 'BYSCORE', 'LIMIT', 0, most), versions}
