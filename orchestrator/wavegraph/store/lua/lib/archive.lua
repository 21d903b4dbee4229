-- What Redis keeps of archived runs. store/archived.py has the rules.

-- An archived run stays a holder of its blobs. This holder stands for those that an emptied Redis has yet to learn of.
local FORGOTTEN_RUNS = 'archive forgotten'

local function is_in_redis(uid) return redis.pcall('HEXISTS', keys.run(uid), 'status') == 1 end

-- The uid that an entry of `ids` names, and whether the entry is a tombstone.
local function owner_of(id)
  local entry = redis.call('HGET', keys.ids(), id)
  local uid = entry and string.match(entry, '^(%S*) ')
  if uid then return uid == '' and id or uid, true end
  return entry, false
end

local function raise_field(key, field, number)
  if tonumber(number) > (tonumber(redis.call('HGET', key, field)) or 0) then redis.call('HSET', key, field, number) end
end

-- `run` has the fields of the run's hash. submit.lua reads the tombstone. The uid is left out if it is the id.
local function put_tombstone(uid, run)
  local entry = table.concat({uid ~= run.id and uid or '', run.input, #run.graph, run.graph .. (run.series or '')}, ' ')
  redis.call('HSET', keys.ids(), run.id, entry)
  if run.series then
    redis.call('HINCRBY', keys.series(run.series), 'archived', 1)
    raise_field(keys.series(run.series), 'archived_to', run.number)
  end
end

local function remove_tombstone(uid, run)
  local owner, is_tombstone = owner_of(run.id)
  if owner ~= uid or not is_tombstone then return end
  redis.call('HDEL', keys.ids(), run.id)
  if run.series and redis.call('HINCRBY', keys.series(run.series), 'archived', -1) <= 0 then
    redis.call('HDEL', keys.series(run.series), 'archived', 'archived_to')
  end
end

-- Gives an archived run its tombstone again, after Redis has lost it. Its series has lost what it carried, as if it
-- had expired.
local function remember(uid, run)
  if is_in_redis(uid) then redis.call('ZADD', keys.unsettled(), 'NX', 0, uid) end -- Redis has gone back to a backup.
  if redis.call('ZSCORE', keys.unsettled(), uid) or owner_of(run.id) then return end
  put_tombstone(uid, run)
  if run.series then
    redis.call('HSETNX', keys.series(run.series), 'graph', run.graph)
    raise_field(keys.series(run.series), 'latest', run.number)
    raise_field(keys.series(run.series), 'expired', run.number)
  end
end

-- Puts a version back in the catalog, where it stays until it is retired again. New runs do not get it.
local function revive_version(graph, version, topology)
  redis.call('HSETNX', keys.topologies(), version, topology)
  redis.call('SET', keys.version_graph(version), graph)
  if redis.call('EXISTS', keys.version_runs(version)) == 0 then redis.call('ZADD', keys.served(), 'GT', now, version) end
end

-- The indexes that list a run by its number, but for that of its series.
local function indexes_of(uid, run)
  return {keys.index('', ''), keys.index('', run.graph), keys.index(run.status, ''), keys.index(run.status, run.graph),
    unpack(label_indexes(uid))}
end

local NEEDED = {'id', 'graph', 'version', 'input', 'status', 'revision', 'number', 'created', 'changed'}

-- Returns the fields of a run that may leave Redis, and a stamp that differs once its keys have changed.
local function fit_for_archive(uid)
  local run, found = {}, redis.pcall('HMGET', keys.run(uid), 'caller', 'series', 'store', unpack(NEEDED))
  for i, name in ipairs(NEEDED) do
    run[name] = found[i + 3]
    if not run[name] then return end
  end
  run.caller, run.series, run.store = found[1] or nil, found[2] or nil, found[3] or nil
  if not (ENDED[run.status] and tonumber(run.number) and tonumber(run.created) and tonumber(run.changed)) then return end
  if needs_newer_release(uid) or redis.call('ZSCORE', keys.due(), uid) then return end
  -- It may still be stopping a node or revoking a Celery task. One in quarantine keeps its waits for its retry.
  local waits = redis.call('EXISTS', keys.tasks(uid), keys.task_states(uid), keys.run_timers(uid),
    keys.run_questions(uid), keys.run_receives(uid), keys.run_offers(uid))
  if waits > 0 or (run.caller and is_in_redis(split(run.caller) or '')) then return end
  local done = run.series and redis.pcall('HGET', keys.series(run.series), 'done')
  if type(done) == 'table' or (done and split(done) == uid) then return end -- Its series has yet to take its state.
  local facts = redis.pcall('LLEN', keys.inbox(uid))
  if type(facts) == 'number' then return run, table.concat({run.revision, run.changed, facts}, ' ') end
end
