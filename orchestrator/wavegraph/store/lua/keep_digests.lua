#!lua flags=allow-oom
-- Notes digests that are in use without a key, and so have to stay that way. See store/shared_digests.py.
-- Returns nothing if it is too late for that, because the digest key is ready.
---@param digests  list
---@param wrapped  pairs    The digest key under each of the caller's keys. It is stored unless there is one.
---@param is_last  boolean  All that is in use has been noted, so the digest key is ready.

if redis.call('HEXISTS', keys.digest_key(), 'ready') == 1 then return false end
if redis.call('EXISTS', keys.digest_key()) == 0 then call_with('HSET', keys.digest_key(), wrapped) end
call_with('SADD', keys.plain_digests(), digests)
if is_last then redis.call('HSET', keys.digest_key(), 'ready', 1) end
return 1
