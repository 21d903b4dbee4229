#!lua
-- uses blobs
-- uses runs
-- uses limits
-- uses tasks
-- uses cache
-- Stores the entry that a task has computed, and evicts the least recently used ones to make room for it.
-- It stores nothing if the task has lost the right to compute it, or the cache was cleared since the computation began.
---@param uid        string
---@param task_id    string
---@param token      string
---@param text       string
---@param bytes      number   What the entry counts against `most_bytes`.
---@param most_bytes number
---@param begun      number?  When the computation began, if that was before this task's claim.
---@param prefixes   list     By which the entry can be cleared.
---@param blobs      list

local task = read_task(uid, task_id)
if not (is_leased_to(task, token) and requested_quota(uid, task_id, COMPUTING)) then return end
local name = task.cache.entry
begun = begun or task.since
for _, cleared in ipairs(redis.call('HMGET', keys.cache_cleared(), unpack(prefixes))) do
  if cleared and tonumber(cleared) >= begun then return end
end
if redis.call('EXISTS', keys.cache_entry(name)) == 1 then return end -- This is a replay.

local function has_room() return (redis.call('HGET', keys.cache(), 'bytes') or 0) + bytes <= most_bytes end
if not has_room() then
  for _, oldest in ipairs(redis.call('ZRANGE', keys.cache_used(), 0, MOST_DROPPED - 1)) do
    drop_entry(oldest)
    if has_room() then break end
  end
  if not has_room() then return 'evict more' end
end

redis.call('HSET', keys.cache_entry(name), 'text', text, 'begun', seconds(begun), 'stored', seconds(now), 'bytes', bytes)
hold_blobs('cache ' .. name, blobs)
redis.call('HINCRBY', keys.cache(), 'bytes', bytes)
redis.call('ZADD', keys.cache_names(), 0, name)
redis.call('ZADD', keys.cache_used(), now, name)
redis.call('ZADD', keys.cache_expiry(), now + task.cache.ttl, name)
if redis.call('ZRANK', keys.cache_expiry(), name) == 0 then set_expiry_timer() end
release(uid, task_id, COMPUTING) -- The tasks that wait for the entry need not wait for the node's router.
