#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: uid, and for how many seconds the run must have been ended, or '' if it need not be.
-- Returns 'deleted', also if it was gone; 'more' if it is gone but for some chords' keys; 'newer'; or else its status.
-- A damaged run can be deleted too, so what it says of itself is read with pcall.

local uid, age = take(), tonumber(take())
local PARTS = {'values', 'private', 'events', 'inbox', 'orders', 'holds', 'requests', 'timers', 'questions'}
local CHORD_SUFFIXES, MOST_CHORDS = {'.j', '.t', '.s', '.d', '.c'}, 1000

local format, id, graph, status, version =
  unpack(redis.pcall('HMGET', run_key(uid), 'format', 'id', 'graph', 'status', 'version'))
local ended = tonumber(redis.call('ZSCORE', prefix .. 'ended', uid))
if age and status and not (ended and ended <= now - age) then return status end
if (tonumber(format) or 0) > FORMAT then -- it may have keys that we do not know of
  redis.call('ZADD', prefix .. 'ended', 'XX', now, uid)
  return 'newer'
end

for_tickets(uid, function(_, ticket) drop_ticket(uid, ticket, read_hold(uid, ticket)) end)
for _, kind in ipairs({'timers', 'questions'}) do
  for _, name in ipairs(redis.pcall('SMEMBERS', run_key(uid, kind))) do delist(kind, uid, name) end
end
for _, name in ipairs({'', graph or ''}) do
  redis.call('ZREM', index_key('', name), uid)
  redis.call('ZREM', index_key(status or '', name), uid)
end
if version then
  redis.call('SREM', version_key(version, 'runs'), uid)
  redis.call('SREM', version_key(version, 'unfinished'), uid)
end
if id and redis.call('HGET', prefix .. 'ids', id) == uid then redis.call('HDEL', prefix .. 'ids', id) end
redis.call('ZREM', prefix .. 'due', uid)
redis.call('UNLINK', run_key(uid))
for _, part in ipairs(PARTS) do redis.call('UNLINK', run_key(uid, part)) end
ring(uid)

-- As Celery's Redis backend names them.
local chords = redis.pcall('SPOP', run_key(uid, 'chords'), MOST_CHORDS)
for _, chord in ipairs(chords) do
  for _, suffix in ipairs(CHORD_SUFFIXES) do
    redis.call('UNLINK', prefix .. 'chord:celery-taskset-meta-' .. chord .. suffix)
  end
end
if #chords == MOST_CHORDS then
  redis.call('ZADD', prefix .. 'ended', 0, uid) -- long expired, so a coordinator finishes this if the caller does not
  return 'more'
end
redis.call('UNLINK', run_key(uid, 'chords'))
redis.call('ZREM', prefix .. 'ended', uid)
return 'deleted'
