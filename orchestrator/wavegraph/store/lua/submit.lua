#!lua
-- uses blobs
-- uses runs
-- uses series
-- uses schedules
-- uses audit
-- uses encryption
-- Stores a new run and marks it as due, unless its id is taken.
-- Returns the uid, graph, input digest and series of the run that has the id, be it this one or an earlier one.
-- If its series refuses it, it returns nil and the reason.
-- Returns nothing if some of what preload.lua stored is gone, as after a failover or an eviction.
-- Returns 'ask the archive', and stores nothing, if the id may be that of an archived run which Redis has forgotten.
---@param uid       string
---@param id        string
---@param graph     string
---@param version   string
---@param input     string  A digest.
---@param fact      string  The fact that starts the run.
---@param fields    pairs   Of the run's hash: its rows, its format, its priority and its labels.
---@param values    pairs
---@param private   pairs
---@param blobs     list
---@param preloaded number  How many rows and values were stored beforehand.
---@param parent    string? The uid of the run that starts this one as its child,
---@param wait      string? the id of its wait,
---@param refusal   string? and the operation id of the request that would refuse that wait.
---@param series    string?
---@param if_busy   string
---@param most_queued number
---@param schedule  string?
---@param firing    json    The change to that schedule, or false.
---@param trigger   string? The audit log's entry, if someone has triggered that schedule.
---@param has_archive boolean
---@param can_ask   boolean Whether the caller has an archive, and has not yet looked for the id in it.
---@param plain_client string?

require_cluster_key(plain_client)

-- Another coordinator has fired this time, or someone has changed the schedule. The run's id would not tell, since that
-- run may have been deleted.
if firing and revision_of(firing.key) ~= firing.read_revision then return {uid, graph, input, series} end

-- A child stays in its parent's index when it is deleted, so that a late start does not run it a second time.
-- Nor does one start whose wait is gone, because the parent was deleted or a failover took the wait back.
-- Nor one whose parent has been told that it could not start.
local is_unwanted = parent and (redis.call('HEXISTS', keys.run(parent), 'question/' .. wait) == 0
  or redis.call('SISMEMBER', keys.requests(parent), refusal) == 1)
if is_unwanted or (parent and redis.call('ZSCORE', keys.children(parent), wait)) then
  if redis.call('HEXISTS', keys.run(uid), 'id') == 0 then redis.call('UNLINK', keys.run(uid), keys.values(uid)) end
  return {uid, graph, input, false}
end

local existing = redis.call('HGET', keys.ids(), id)
if existing then
  if firing then store_schedule(firing) end -- A schedule of the same name has fired this time.
  if existing ~= uid then redis.call('UNLINK', keys.run(uid), keys.values(uid)) end -- See preload.lua.
  local archived, its_input, length, names = string.match(existing, '^(%S*) (%S+) (%d+) (.*)$') -- See lib/archive.lua.
  if archived then
    local its_graph, its_series = string.sub(names, 1, length), string.sub(names, length + 1)
    return {archived == '' and id or archived, its_graph, its_input, its_series ~= '' and its_series}
  end
  return {existing, unpack(redis.call('HMGET', keys.run(existing), 'graph', 'input', 'series'))}
end
if can_ask and id ~= uid then
  local remembered, problem = unpack(redis.call('HMGET', keys.archive(), 'remembered', 'problem'))
  if remembered ~= 'all' and not problem then return 'ask the archive' end
end
local refused = series and series_refusal(series, graph, if_busy, most_queued)
if refused then
  redis.call('UNLINK', keys.run(uid), keys.values(uid))
  return {false, unpack(refused)}
end
if preloaded > 0 and redis.call('HLEN', keys.run(uid)) + redis.call('HLEN', keys.values(uid)) < preloaded then
  return false
end

if preloaded > 0 then
  redis.call('PERSIST', keys.run(uid))
  redis.call('PERSIST', keys.values(uid))
end
local number = redis.call('INCR', keys.run_counter())
-- Redis may have been emptied. Counting on from the time in milliseconds keeps new runs after all archived ones.
if has_archive and number == 1 then number = redis.call('INCRBY', keys.run_counter(), string.format('%.0f', now * 1000)) end
redis.call('HSET', keys.ids(), id, uid)
redis.call('HSET', keys.run(uid), 'id', id, 'graph', graph, 'input', input, 'number', number, 'created', seconds(now),
  'revision', uid, 'consumed', 0)
call_with('HSET', keys.run(uid), fields)
call_with('HSET', keys.values(uid), values)
call_with('HSET', keys.private(uid), private)
hold_blobs_for_run(uid, blobs)
redis.call('ZADD', keys.index('', ''), number, uid)
redis.call('ZADD', keys.index('', graph), number, uid)
for _, index in ipairs(label_indexes(uid)) do redis.call('ZADD', index, number, uid) end
if parent then redis.call('ZADD', keys.children(parent), number, wait) end
if series then redis.call('HSET', keys.run(uid), 'series', series) end
if schedule then
  redis.call('HSET', keys.run(uid), 'schedule', schedule)
  redis.call('HSET', keys.series(series), 'schedule', schedule)
end
if firing then store_schedule(firing) end
if trigger then audit('trigger_schedule', trigger) end
set_version(uid, version)
set_status(uid, 'running')
count(version, 'started total ', 1)
push_fact(uid, fact)
if series then join_series(series, uid, graph, number, if_busy) end
wake(uid)
return {uid, graph, input, series or false}
