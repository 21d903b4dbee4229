#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses cache
-- Drops entries that have expired, and asks to be called again when the next one has.

for _, name in ipairs(redis.call('ZRANGE', keys.cache_expiry(), '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_DROPPED)) do
  drop_entry(name)
end
set_expiry_timer()
