#!lua flags=allow-oom
-- Takes: uid, the revision that the caller has, how many facts and how many rows it wants at most.
-- Returns nothing if there is nothing to do, and then the run is no longer due.
-- Otherwise: format, revision, the time, the facts, and all the rows if they are few and the caller lacks them.

local uid, known, most_facts, most_rows = take(), take(), tonumber(take()), tonumber(take())

local format, revision, fault = unpack(redis.call('HMGET', run_key(uid), 'format', 'revision', 'fault'))
local facts = redis.call('LRANGE', run_key(uid, 'inbox'), 0, most_facts - 1)
if not revision or fault or #facts == 0 then
  redis.call('ZREM', prefix .. 'due', uid)
  return false
end
local send_rows = revision ~= known and redis.call('HLEN', run_key(uid)) <= most_rows
return {format, revision, seconds(now), facts, send_rows and redis.call('HGETALL', run_key(uid))}
