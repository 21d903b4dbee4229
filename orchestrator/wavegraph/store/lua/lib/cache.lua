-- The entries of the cache of nodes' outputs. Include it after `blobs` and `runs`.
--
-- An entry is in three sorted sets: by name for clearing, by last use for eviction, and by expiry. It does not expire
-- in Redis, since its blobs have to be released. One message in the outbox is due when the next entry expires.

-- The most entries that one script drops.
local MOST_DROPPED = 300

local function drop_entry(name)
  local bytes = tonumber(redis.call('HGET', keys.cache_entry(name), 'bytes')) or 0
  redis.call('UNLINK', keys.cache_entry(name))
  release_blobs('cache ' .. name)
  for _, index in ipairs({keys.cache_names(), keys.cache_used(), keys.cache_expiry()}) do redis.call('ZREM', index, name) end
  if redis.call('EXISTS', keys.cache_names()) == 1 then
    redis.call('HINCRBY', keys.cache(), 'bytes', 0 - bytes)
  else
    redis.call('ZREM', keys.outbox(), redis.call('HGET', keys.cache(), 'timer') or '')
    redis.call('DEL', keys.cache())
  end
end

-- Replaces that message with one for the entry that now expires first.
local function set_expiry_timer()
  local first = redis.call('ZRANGE', keys.cache_expiry(), 0, 0, 'WITHSCORES')[2]
  if not first then return end
  redis.call('ZREM', keys.outbox(), redis.call('HGET', keys.cache(), 'timer') or '')
  redis.call('HSET', keys.cache(), 'timer', post(CACHE_TOPIC, BASE_FORMAT .. ' [null]', math.max(first - now, 0)))
end

-- Returns the entry's text, unless the task may not use it. Then the entry is dropped.
local function usable_text(use)
  local text, begun, stored = unpack(redis.call('HMGET', keys.cache_entry(use.entry), 'text', 'begun', 'stored'))
  if not text then return nil end
  local expires = math.min(redis.call('ZSCORE', keys.cache_expiry(), use.entry) or 0, (stored or 0) + use.ttl)
  if now < expires and tonumber(begun or 0) >= use.not_before then return text end
  drop_entry(use.entry)
end
