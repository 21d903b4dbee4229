#!lua flags=allow-oom
-- uses versions
-- Takes: the grace period, the longest gap between two calls that is no outage, and the most runs to return.
-- Returns runs to judge, each as its uid, its version, and the version that it might move to.
--
-- A version is watched while it has unfinished runs and no worker, and another version of its graph has a worker. So
-- a fleet that is down as a whole starts no grace period, and a gap in the watch starts each afresh. Once the period
-- is over the version has an heir, and its runs are unjudged. A run is unjudged again only when it or the heir changes.

local grace, longest_gap, most = tonumber(take()), tonumber(take()), tonumber(take())
local watches, heirs = prefix .. 'watches', prefix .. 'heirs'

local function stop_watching(version)
  redis.call('HDEL', watches, version)
  redis.call('HDEL', heirs, version)
  redis.call('UNLINK', version_key(version, 'unjudged'))
end

local function heir_of(version)
  local graph = redis.call('GET', version_key(version, 'graph'))
  local heir = graph and redis.call('EXISTS', version_key(version, 'unfinished')) == 1 and newest_served(graph)
  return heir ~= version and heir
end

local has_gap = now - tonumber(redis.call('HGET', prefix .. 'sweep', 'watched') or 0) > longest_gap
redis.call('HSET', prefix .. 'sweep', 'watched', seconds(now))
for _, version in ipairs(redis.call('HKEYS', watches)) do
  local served = tonumber(redis.call('ZSCORE', prefix .. 'served', version))
  local has_had_worker = not served or served > tonumber(redis.call('HGET', watches, version))
  if has_gap or has_had_worker or not heir_of(version) then stop_watching(version) end
end

local runs = {}
for _, version in ipairs(redis.call('ZRANGE', prefix .. 'served', '-inf', now - 1e-6, 'BYSCORE')) do
  local heir, unjudged = heir_of(version), version_key(version, 'unjudged')
  if heir then redis.call('HSETNX', watches, version, seconds(now)) end
  if heir and now - tonumber(redis.call('HGET', watches, version)) >= grace then
    if redis.call('HGET', heirs, version) ~= heir then
      redis.call('HSET', heirs, version, heir)
      redis.call('SUNIONSTORE', unjudged, version_key(version, 'unfinished'))
    end
    for _, uid in ipairs(redis.call('SRANDMEMBER', unjudged, most - #runs)) do runs[#runs + 1] = {uid, version, heir} end
  end
end
return runs
