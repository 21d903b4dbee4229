#!lua flags=no-writes
-- uses runs
-- uses limits
-- uses tasks
-- Returns the text that a task's claim found in the cache, '' if it found none, or nothing if the token is not valid.
---@param uid     string
---@param task_id string
---@param token   string

if not is_leased_to(read_task(uid, task_id), token) then return false end
return redis.call('HGET', keys.hits(uid), task_id) or ''
