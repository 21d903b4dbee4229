#!lua flags=allow-oom
-- Stores the cause of a failed run, unless the run has been deleted. See store/causes.py.
---@param uid   string
---@param cause string

if redis.call('EXISTS', keys.run(uid)) == 1 then redis.call('HSET', keys.run(uid), 'cause', cause) end
