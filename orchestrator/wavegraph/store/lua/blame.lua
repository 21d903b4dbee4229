#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: uid, operation id, what went wrong in advancing the run, and how many times in a row that may happen.
-- Returns 1 if the run has been given up.

local uid, operation, fault, most = take(), take(), take(), tonumber(take())

return guarded(uid, function()
  local blamed, errors, earlier = unpack(redis.call('HMGET', run_key(uid), 'blamed', 'errors', 'fault'))
  if earlier then return 1 end
  if redis.call('EXISTS', run_key(uid), run_key(uid, 'inbox')) < 2 then return 0 end -- deleted, or advanced after all
  errors = (tonumber(errors) or 0) + (blamed == operation and 0 or 1)
  if errors >= most then
    give_up(uid, fault)
    return 1
  end
  redis.call('HSET', run_key(uid), 'blamed', operation, 'errors', errors)
  redis.call('ZADD', prefix .. 'due', now + 0.2, uid)
  return 0
end) or 1
