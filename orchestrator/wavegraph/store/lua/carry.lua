#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- Copies values of a run that is done into a store of its series. The last call also makes them the carried state.
-- Returns 1, or nothing if the series or the store is no longer as the caller found it. The caller then looks again.
---@param series  string
---@param done    string   The series' field of that name, as the caller read it.
---@param store   string?  The series' store, or a new one. Without one, nothing is carried.
---@param length  number   How many values the store has so far.
---@param values  pairs
---@param carried string?  In the last call, the JSON of the carried keys and their refs.
---@param bytes   number   In the last call, the size of all that the calls have added.
---@param blobs   json     In the last call, the blobs that the carried keys refer to, or false if those stay the same.

local KEEP_SECONDS = 3600 -- For a new store whose last call never comes.

local head = keys.series(series)
local current, old_store = unpack(redis.call('HMGET', head, 'done', 'store'))
if current ~= done or (store and redis.call('HLEN', keys.carried_values(store)) ~= length) then return false end
if store then call_with('HSET', keys.carried_values(store), values) end
if not carried then
  if store ~= old_store then redis.call('EXPIRE', keys.carried_values(store), KEEP_SECONDS) end
  return 1
end

if (store or false) ~= old_store then
  release_store(old_store, 'series')
  redis.call('HDEL', head, 'store', 'bytes', 'first_bytes')
  if store then
    redis.call('PERSIST', keys.carried_values(store))
    redis.call('SADD', keys.carried_readers(store), 'series')
    redis.call('HSET', head, 'store', store, 'first_bytes', bytes)
  end
end
if store then redis.call('HINCRBY', head, 'bytes', bytes) end
if blobs then replace_blobs('series ' .. series, blobs) end
redis.call('HSET', head, 'carried', carried)
redis.call('HDEL', head, 'done')
return 1
