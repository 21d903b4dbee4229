#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses audit
-- uses cache
-- Drops some of the entries whose names have a prefix, and keeps out those that are being computed.
-- Returns how many it dropped, and whether there may be more.
---@param start string  The prefix, which ends in a slash.
---@param entry string  For the audit log.

redis.call('HSET', keys.cache_cleared(), start, seconds(now))
if not is_audited('clear_cache', entry) then audit('clear_cache', entry) end
local beyond = string.sub(start, 1, -2) .. '0' -- '0' is the character after '/'.
local names = redis.call('ZRANGE', keys.cache_names(), '[' .. start, '(' .. beyond, 'BYLEX', 'LIMIT', 0, MOST_DROPPED)
for _, name in ipairs(names) do drop_entry(name) end
return {#names, #names == MOST_DROPPED and 1 or 0}
