#!lua flags=no-writes
-- Takes: uid, the most rows to return, and whether to leave them out while the run is going.
-- Returns format, revision, status, fault, and all the rows if they are few.

local uid, most_rows, at_rest_only = take(), tonumber(take()), take() == '1'

local reply = redis.call('HMGET', run_key(uid), 'format', 'revision', 'status', 'fault')
local send_rows = not (at_rest_only and reply[3] == 'running') and redis.call('HLEN', run_key(uid)) <= most_rows
reply[5] = send_rows and redis.call('HGETALL', run_key(uid))
return reply
