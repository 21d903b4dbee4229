#!lua flags=allow-oom
-- Stores a later part of a commit, before its first part is committed. See store/parts.py.
-- Returns nothing if another commit has come first, or the run is gone.
---@param uid           string
---@param read_revision string  The revision that the whole commit starts from.
---@param follows       string  The revision that this part starts from.
---@param part          string

if redis.call('HGET', keys.run(uid), 'revision') ~= read_revision then return false end
return redis.call('HSET', keys.parts(uid), follows, part)
