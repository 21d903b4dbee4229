#!lua flags=allow-oom
-- Removes the outbox's entries that have been delivered, and puts those that were taken but not tried back at its front.
---@param delivered list
---@param untried   list

call_with('ZREM', keys.outbox(), delivered)
for _, entry in ipairs(untried) do redis.call('ZADD', keys.outbox(), 'XX', 0, entry) end
