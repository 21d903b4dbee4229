#!lua flags=allow-oom
-- Records whether a coordinator has reached the archive. Returns how far its tombstones have been put back, or nothing
-- if the cluster has another archive.
---@param identity    string?  Of the archive, if it has answered.
---@param last_number number?  The highest that an archived run has.
---@param problem     string?  Why it has not answered.
---@param after       number   For how many seconds runs stay in Redis after they have ended.

local KEEP_SECONDS = 86400 -- A cluster whose coordinators have stopped archiving is one without an archive after this.

local key = keys.archive()
if identity and (redis.call('HGET', key, 'identity') or identity) ~= identity then return false end
redis.call('HSET', key, 'after', after)
redis.call('HSETNX', key, 'remembered', 'none')
redis.call('EXPIRE', key, KEEP_SECONDS)
if not identity then
  redis.call('HSET', key, 'problem', problem)
  return false
end
redis.call('HSET', key, 'identity', identity, 'reached', seconds(now))
redis.call('HDEL', key, 'problem')
if (tonumber(redis.call('GET', keys.run_counter())) or 0) < last_number then -- Redis has lost what it once knew.
  redis.call('SET', keys.run_counter(), string.format('%.0f', last_number))
  redis.call('HSET', key, 'remembered', 'none')
end
return redis.call('HGET', key, 'remembered')
