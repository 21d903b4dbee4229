#!lua flags=allow-oom
-- Takes: a process's id, what it says of itself, for how many seconds it counts as alive (0: it is leaving), and the
-- versions that it serves. Returns whether Redis did not know it, and what it holds.

local id, description, lease, versions = take(), take(), tonumber(take()), take_list()
local HOLDINGS_SECONDS = 3600

for _, dead in ipairs(redis.call('ZRANGE', prefix .. 'alive', '-inf', now, 'BYSCORE')) do
  redis.call('ZREM', prefix .. 'alive', dead)
  redis.call('HDEL', prefix .. 'members', dead)
  redis.call('EXPIRE', holdings_key(dead), HOLDINGS_SECONDS) -- not at once: if it thaws, it has work to stop
end
redis.call('PERSIST', holdings_key(id))
redis.call('ZADD', prefix .. 'alive', now + lease, id)
local is_new = redis.call('HSET', prefix .. 'members', id, FORMAT .. ' ' .. description)
for _, version in ipairs(versions) do
  local serving = prefix .. 'serving:' .. version
  redis.call('ZADD', serving, now + lease, id)
  redis.call('ZREMRANGEBYSCORE', serving, '-inf', now)
  redis.call('ZADD', prefix .. 'served', 'XX', 'GT', now + lease, version)
end
return {is_new, redis.call('HGETALL', holdings_key(id))}
