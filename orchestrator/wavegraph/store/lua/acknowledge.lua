#!lua flags=allow-oom
-- Removes the outbox's entries that have been delivered.
---@param members list

call_with('ZREM', keys.outbox(), members)
