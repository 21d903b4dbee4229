#!lua
-- Takes: uid, run id, graph, input digest, the first fact, rows, values, private values.
-- Returns the uid, graph and input digest of the run that has this id, be it this one or an earlier one.
-- A run is accepted whole or not at all, and is due from then on.

local uid, id, graph, input, fact = take(), take(), take(), take(), take()
local rows, values, private = take_list(), take_list(), take_list()

local existing = redis.call('HGET', prefix .. 'ids', id)
if existing then return {existing, unpack(redis.call('HMGET', run_key(existing), 'graph', 'input'))} end

local version
for i = 1, #rows, 2 do
  if rows[i] == 'run/' then version = cjson.decode(rows[i + 1]).version end
end

local number = redis.call('INCR', prefix .. 'submitted')
redis.call('HSET', prefix .. 'ids', id, uid)
redis.call('HSET', run_key(uid), 'format', FORMAT, 'id', id, 'graph', graph, 'input', input, 'number', number,
  'created', seconds(now), 'revision', uid, 'consumed', 0)
call_with('HSET', run_key(uid), rows)
call_with('HSET', run_key(uid, 'values'), values)
call_with('HSET', run_key(uid, 'private'), private)
redis.call('ZADD', index_key('', ''), number, uid)
redis.call('ZADD', index_key('', graph), number, uid)
set_version(uid, version)
set_status(uid, 'running')
count(version, 'started total ', 1)
add_fact(uid, fact)
nudge(uid)
return {uid, graph, input}
