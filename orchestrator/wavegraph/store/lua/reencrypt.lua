#!lua flags=allow-oom
-- Replaces a text by the same text under another encryption key, unless it has changed or gone. Returns 1 if it did.
---@param key   string
---@param field string?  Of a hash. Without one, the text is a member of a sorted set.
---@param old   string
---@param new   string

if field then
  if redis.call('HGET', key, field) ~= old then return 0 end
  redis.call('HSET', key, field, new)
else
  local score = redis.call('ZSCORE', key, old)
  if not score then return 0 end
  redis.call('ZADD', key, score, new)
  redis.call('ZREM', key, old)
end
return 1
