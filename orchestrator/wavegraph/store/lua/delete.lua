#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses limits
-- uses tasks
-- uses signals
-- uses series
-- uses audit
-- Deletes a run, even a damaged one. Returns 'deleted'; 'absent' if it was gone or archived already; 'more' if some of
-- its keys are left for another call; 'newer' if it needs a newer release; or its status, if it is too early to delete.
-- It returns the name of the run's series, in a list, if that has yet to take the carried state from the run.
---@param uid       string
---@param ended_for number?  For how many seconds the run must have been ended. Without it, a live run is deleted too.
---@param expected  string?  See `has_changed`. It is too early to delete a run that has.
---@param audit_entry string?  Added to the audit log, with the id and graph, by the one call that finds the run.

local MOST = 250 -- How many tasks, timers, questions, receives, children and chords one call deletes.

local id, graph, status, version, caller =
  unpack(redis.pcall('HMGET', keys.run(uid), 'id', 'graph', 'status', 'version', 'caller'))
if status and has_changed(uid, expected) then return status end
local ended = tonumber(redis.call('ZSCORE', keys.ended(), uid))
-- A hash that expires is not a run yet. It may be what an unfinished restore has staged, of a run that is archived.
local is_absent = not ended and redis.call('TTL', keys.run(uid)) ~= -1
if ended_for and status and not (ended and ended <= now - ended_for) then return status end
if caller and (ended_for or 0) > 0 then -- Its parent may yet need it, so retention looks again a period later.
  redis.call('ZADD', keys.ended(), now, uid)
  return status
end
if needs_newer_release(uid) then -- It may have keys that this release does not know of.
  redis.call('ZADD', keys.ended(), 'XX', now, uid)
  return 'newer'
end
local series, store = unpack(redis.pcall('HMGET', keys.run(uid), 'series', 'store'))
if series then
  local done = redis.pcall('HGET', keys.series(series), 'done')
  if type(done) == 'string' and split(done) == uid then return {series} end
  pcall(function()
    leave_queue(series, uid)
    redis.call('ZREM', keys.series_runs(series), uid)
    release_store(store, uid)
    tidy_series(series)
  end)
end

if audit_entry and status then
  local entry = cjson.decode(audit_entry)
  entry.run_id, entry.graph, entry.details.status = id or nil, graph or nil, status
  audit('delete', cjson.encode(entry))
end

for _, name in ipairs({'', graph or ''}) do
  redis.call('ZREM', keys.index('', name), uid)
  redis.call('ZREM', keys.index(status or '', name), uid)
end
for _, index in ipairs(label_indexes(uid)) do redis.call('ZREM', index, uid) end
if version then
  redis.call('SREM', keys.version_runs(version), uid)
  redis.call('SREM', keys.unfinished(version), uid)
end
if id and redis.call('HGET', keys.ids(), id) == uid then redis.call('HDEL', keys.ids(), id) end
redis.call('ZREM', keys.due(), uid)
redis.call('UNLINK', keys.run(uid))
if not is_absent then release_blobs('run ' .. uid) end
notify_clients(uid)
if caller then post_link(caller) end

local has_more = false
local function some_of(command, key, act)
  local members = redis.pcall(command, key, MOST)
  for _, each in ipairs(members) do pcall(act, each) end
  has_more = has_more or #members == MOST
end

for _, key in ipairs({keys.task_states(uid), keys.tasks(uid)}) do
  some_of('HRANDFIELD', key, function(task_id)
    pcall(function() delete_task(uid, task_id, read_task(uid, task_id)) end)
    redis.call('HDEL', key, task_id)
  end)
end
for _, index in ipairs({TIMERS, QUESTIONS}) do
  some_of('SPOP', index.own(uid), function(name) remove_entry(index, uid, name) end)
end
some_of('HRANDFIELD', keys.run_receives(uid), function(wait)
  pcall(unlist_receive, uid, wait)
  redis.call('HDEL', keys.run_receives(uid), wait)
end)
some_of('SPOP', keys.run_offers(uid), function(token) -- The run never took these signals, so other runs may.
  local address = keep_signal(token)
  if address then match_signals(address, uid) end
end)
some_of('ZRANDMEMBER', keys.children(uid), function(wait)
  redis.call('ZREM', keys.children(uid), wait)
  post_link(member(uid, wait))
end)
some_of('SPOP', keys.run_chords(uid), function(chord)
  for _, template in ipairs(CHORD_KEYS) do redis.call('UNLINK', keys.chord(string.format(template, chord))) end
end)
if has_more then
  redis.call('ZADD', keys.ended(), 0, uid) -- It now counts as expired, so a coordinator finishes if the caller does not.
  return 'more'
end
redis.call('UNLINK', unpack(keys.of_run(uid)))
redis.call('ZREM', keys.ended(), uid)
return is_absent and 'absent' or 'deleted'
