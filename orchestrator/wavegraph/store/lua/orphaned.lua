#!lua flags=allow-oom
-- uses versions
-- Returns runs that may have to move to another version, each as its uid, its version and the target version.
--
-- A version is orphaned while it has unfinished runs and no worker, and another version of its graph has a worker. So
-- no version is orphaned while all workers are down. After the grace period, an orphaned version gets a target version,
-- and its runs are marked as unchecked. A run is marked again only when it changes, or the target version does.
---@param grace_seconds number
---@param longest_gap   number  A longer time between two calls counts as an outage, which restarts every grace period.
---@param most_runs     number

local function forget(version)
  redis.call('HDEL', keys.orphaned_since(), version)
  redis.call('HDEL', keys.target_versions(), version)
  redis.call('HDEL', keys.marking(), version)
  redis.call('UNLINK', keys.unchecked(version))
end

-- A version may have any number of runs, so they are marked a page at a time.
local marks_left = 2000
local function mark_more(version)
  local position = marks_left > 0 and redis.call('HGET', keys.marking(), version)
  if not position then return end
  local next_position, uids = unpack(redis.call('SSCAN', keys.unfinished(version), position, 'COUNT', marks_left))
  call_with('SADD', keys.unchecked(version), uids)
  marks_left = marks_left - #uids
  if next_position == '0' then
    redis.call('HDEL', keys.marking(), version)
  else
    redis.call('HSET', keys.marking(), version, next_position)
  end
end

local function target_of(version)
  local graph = redis.call('GET', keys.version_graph(version))
  local target = graph and redis.call('EXISTS', keys.unfinished(version)) == 1 and newest_served(graph)
  return target ~= version and target
end

local had_outage = now - tonumber(redis.call('HGET', keys.sweep(), 'watched') or 0) > longest_gap
redis.call('HSET', keys.sweep(), 'watched', seconds(now))
for _, version in ipairs(redis.call('HKEYS', keys.orphaned_since())) do
  local served = tonumber(redis.call('ZSCORE', keys.served(), version))
  local has_had_worker = not served or served > tonumber(redis.call('HGET', keys.orphaned_since(), version))
  if had_outage or has_had_worker or not target_of(version) then forget(version) end
end

local runs = {}
for _, version in ipairs(redis.call('ZRANGE', keys.served(), '-inf', now - 1e-6, 'BYSCORE')) do
  local target = target_of(version)
  if target then redis.call('HSETNX', keys.orphaned_since(), version, seconds(now)) end
  if target and now - tonumber(redis.call('HGET', keys.orphaned_since(), version)) >= grace_seconds then
    if redis.call('HGET', keys.target_versions(), version) ~= target then
      redis.call('HSET', keys.target_versions(), version, target)
      redis.call('HSET', keys.marking(), version, 0)
    end
    mark_more(version)
    for _, uid in ipairs(redis.call('SRANDMEMBER', keys.unchecked(version), most_runs - #runs)) do
      runs[#runs + 1] = {uid, version, target}
    end
  end
end
return runs
