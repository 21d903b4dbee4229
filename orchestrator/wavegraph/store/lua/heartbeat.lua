#!lua flags=allow-oom
-- uses encryption
-- Records that a process is alive, and forgets those that are not.
-- Returns whether Redis did not know the process, and the leases that it holds.
---@param id          string
---@param description string
---@param alive_for   number  Seconds. Zero says that the process is leaving.
---@param versions    list    The versions that it serves, and its declarations of schedules.
---@param equivalents list    The versions that it serves as well, because they are equivalent to those.
---@param key_id      string? The key that it encrypts with.

-- A dead worker's leases are kept for this long, because a worker that was only frozen has to learn what to stop.
local DEAD_LEASES_SECONDS = 3600

for _, dead in ipairs(redis.call('ZRANGE', keys.alive(), '-inf', now, 'BYSCORE')) do
  redis.call('ZREM', keys.alive(), dead)
  redis.call('HDEL', keys.members(), dead)
  redis.call('EXPIRE', keys.worker_leases(dead), DEAD_LEASES_SECONDS)
end
redis.call('PERSIST', keys.worker_leases(id))
redis.call('ZADD', keys.alive(), now + alive_for, id)
local is_new = redis.call('HSET', keys.members(), id, description)
if key_id then note_encrypting(id, key_id) end

local function serve(version, is_in_use)
  redis.call('ZADD', keys.serving(version), now + alive_for, id)
  redis.call('ZREMRANGEBYSCORE', keys.serving(version), '-inf', now)
  if is_in_use then redis.call('ZADD', keys.served(), 'XX', 'GT', now + alive_for, version) end
end

for _, version in ipairs(versions) do serve(version, true) end
-- An equivalent version is in use only while it has unfinished runs. Otherwise it would never be retired.
for _, version in ipairs(equivalents) do
  if redis.call('ZSCORE', keys.served(), version) then
    serve(version, redis.call('EXISTS', keys.unfinished(version)) == 1)
  end
end
return {is_new, redis.call('HGETALL', keys.worker_leases(id))}
