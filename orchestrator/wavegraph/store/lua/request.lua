#!lua flags=allow-oom
-- Takes: uid, operation id, kind (answer, cancel or retry), its subject, the fact, values, private values.
-- The subject of an answer is its question; that of a retry is the revision that it was checked against.
-- Returns 'accepted', 'refused' or 'unknown'. A replay of an accepted operation is accepted, and adds nothing.
-- From here until the engine has seen the fact the run shows as running, so nobody reads the earlier result.

local uid, operation, kind, subject, fact = take(), take(), take(), take(), take()
local values, private = take_list(), take_list()

local status, revision, fault = unpack(redis.call('HMGET', run_key(uid), 'status', 'revision', 'fault'))
if not status then return 'unknown' end
if redis.call('SISMEMBER', run_key(uid, 'requests'), operation) == 1 then return 'accepted' end

if kind == 'retry' then
  if not ENDED[status] or revision ~= subject then return 'refused' end
  redis.call('HDEL', run_key(uid), 'fault', 'errors', 'cancelling')
  if fault then add_fact(uid, '{"type":"recovered"}') end -- its tickets were dropped, and are to be issued anew
elseif ENDED[status] then
  return 'refused'
elseif kind == 'cancel' then
  redis.call('HSET', run_key(uid), 'cancelling', 1)
elseif redis.call('HEXISTS', run_key(uid), 'cancelling') == 1 or not delist('questions', uid, subject) then
  return 'refused'
end

redis.call('SADD', run_key(uid, 'requests'), operation)
call_with('HSET', run_key(uid, 'values'), values)
call_with('HSET', run_key(uid, 'private'), private)
redis.call('HSET', run_key(uid), 'requested', add_fact(uid, fact))
set_status(uid, 'running')
nudge(uid)
return 'accepted'
