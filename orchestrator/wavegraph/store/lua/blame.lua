#!lua flags=allow-oom
-- Takes: uid, what went wrong in advancing the run, and how many times in a row that may happen.
-- Returns 1 if this has ended the run as failed. Its record and inbox stay, so a retry takes up where it stopped.

local uid, fault, most = take(), take(), tonumber(take())

if redis.call('EXISTS', run_key(uid)) == 0 then return 0 end
if redis.call('HINCRBY', run_key(uid), 'errors', 1) < most then
  redis.call('ZADD', prefix .. 'due', now + 0.2, uid)
  return 0
end
redis.call('HSET', run_key(uid), 'fault', fault)
redis.call('ZREM', prefix .. 'due', uid)
set_status(uid, 'failed')
return 1
