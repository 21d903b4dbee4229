#!lua flags=no-writes
-- uses versions
-- Returns the runs and the versions that may be deleted. The scripts that delete them check each again.
---@param ended_for    number  For how many seconds ended runs are kept.
---@param idle_seconds number  The same for versions that have no worker.
---@param most_runs    number

local versions = {}
for _, version in ipairs(redis.call('ZRANGE', keys.served(), '-inf', now - idle_seconds, 'BYSCORE')) do
  if graph_if_unused(version, idle_seconds) then versions[#versions + 1] = version end
end
return {redis.call('ZRANGE', keys.ended(), '-inf', now - ended_for, 'BYSCORE', 'LIMIT', 0, most_runs), versions}
