-- The state of each task that has been sent and has not finished. Include it after `runs` and `limits`.
--
--   WAITING ◀─no permit─▶ SENT ──claim──▶ RUNNING ──lease runs out──▶ EXPIRED ──commit──▶ SENT
--                                            └──revoked while it has a permit, or an undo or a series waits for it──▶ STOPPING
--
-- A worker's token stays valid until another claim replaces it. So a worker that was only slow gets its expired task
-- back when it next reports or renews. That does not hold if the task had a permit, which has gone to another by then.

local STATES = {[SENT] = true, [WAITING] = true, [RUNNING] = true, [EXPIRED] = true, [STOPPING] = true}

-- `line` is the priority queue that the task was last sent to. `reports` is the number of the last report under the
-- current token. `lapsed_at` is the number of the fact that recorded the last expiry. A WAITING task with a
-- `backlog` waits for that graph's resume, and not for a permit: see pauses.lua.
local FIELDS = {state = 'string', work = 'string', version = 'string', queue = 'string', line = 'string',
  chord = 'string', position = 'number', size = 'number', reports = 'number', lapsed_at = 'number'}

-- Returns the task's state, or nothing if it is missing or damaged.
local function read_task(uid, task_id)
  local task = decode(redis.call('HGET', keys.task_states(uid), task_id))
  if not task or not STATES[task.state] or (task.quota and not is_quota(task.quota)) then return nil end
  for field, kind in pairs(FIELDS) do
    if type(task[field]) ~= kind then return nil end
  end
  return task
end

local function save_task(uid, task_id, task) redis.call('HSET', keys.task_states(uid), task_id, cjson.encode(task)) end

local function remove_from_unclaimed(uid, task_id, task)
  if task.state == SENT then redis.call('ZREM', keys.unclaimed(task.line), member(uid, task_id)) end
  if task.backlog then redis.call('ZREM', keys.backlog(task.backlog), member(uid, task_id)) end
  task.backlog = nil
end

-- Tells the engine that a revoked task's code is not running. One script wakes a coordinator once for each run.
local woken = {}
local function report_revoked(uid, task_id)
  if redis.call('EXISTS', keys.run(uid)) == 0 then return end
  add_fact(uid, cjson.encode({type = 'revoked', ticket = tonumber(task_id)}))
  if not woken[uid] then wake(uid) end
  woken[uid] = true
end

local function delete_task(uid, task_id, task)
  if task then remove_from_unclaimed(uid, task_id, task) end
  if task and task.is_awaited then report_revoked(uid, task_id) end
  if task and task.cache then redis.call('HDEL', keys.hits(uid), task_id) end
  release_all(uid, task_id)
  redis.call('ZREM', keys.leases(), member(uid, task_id))
  redis.call('HDEL', keys.task_states(uid), task_id)
  redis.call('HDEL', keys.tasks(uid), task_id)
end

-- Has the next run of this one's series wait for the task's code to stop. Returns whether there is a series.
local function hold_series(uid, task_id)
  local series = redis.pcall('HGET', keys.run(uid), 'series')
  local lease = type(series) == 'string' and redis.call('ZSCORE', keys.leases(), member(uid, task_id))
  if lease then redis.call('ZADD', keys.series_stopping(series), 'NX', lease, member(uid, task_id)) end
  return lease
end

-- The task's worker learns of this only at its next heartbeat. So a running task keeps its permits until it has stopped.
local function revoke_task(uid, task_id)
  local task = read_task(uid, task_id)
  if task and task.cache then release(uid, task_id, COMPUTING) end -- Its output will not be cached.
  local is_running = task and (task.state == RUNNING or task.state == STOPPING)
  if is_running and (hold_series(uid, task_id) or redis.call('EXISTS', keys.permits(uid, task_id)) == 1) then
    task.state = STOPPING
    save_task(uid, task_id, task)
  else
    delete_task(uid, task_id, task)
  end
end

-- Like `revoke_task`, and the engine is told once the task's code has stopped or its lease has run out.
local function revoke_and_await(uid, task_id)
  local task = read_task(uid, task_id)
  if task and task.cache then release(uid, task_id, COMPUTING) end
  if task and (task.state == RUNNING or task.state == STOPPING) then
    hold_series(uid, task_id)
    task.state, task.is_awaited = STOPPING, true
    save_task(uid, task_id, task)
  else
    delete_task(uid, task_id, task)
    report_revoked(uid, task_id)
  end
end

-- Goes on revoking the tasks of a quarantined run, even if its keys are damaged. What one script has no time for stays
-- in `revoking` for the sweep, as the number of the hash that is being scanned and the cursor in it.
local revocations_left = 200
local function revoke_more(uid)
  local hashes = {keys.task_states(uid), keys.tasks(uid)}
  for _, key in ipairs(hashes) do
    if redis.call('TYPE', key).ok ~= 'hash' then redis.call('UNLINK', key) end
  end
  local which, position = split(redis.call('HGET', keys.revoking(), uid) or '1 0')
  which = tonumber(which)
  while hashes[which] and revocations_left > 0 do
    local page = redis.call('HSCAN', hashes[which], position, 'COUNT', revocations_left)
    for i = 1, #page[2], 2 do pcall(revoke_task, uid, page[2][i]) end
    position, revocations_left = page[1], revocations_left - #page[2] / 2
    if position == '0' then which = which + 1 end
  end
  if hashes[which] then
    redis.call('HSET', keys.revoking(), uid, member(which, position))
  else
    redis.call('HDEL', keys.revoking(), uid)
  end
end

-- Fails a run that cannot be advanced, and stores the reason. Its record and inbox stay, so a retry can go on from them.
local function quarantine(uid, reason)
  redis.call('ZREM', keys.due(), uid)
  revoke_more(uid)
  if redis.call('TYPE', keys.run(uid)).ok ~= 'hash' or ENDED[redis.call('HGET', keys.run(uid), 'status')] then return end
  redis.call('HSET', keys.run(uid), 'fault', reason)
  set_status(uid, 'failed')
end

-- Returns what `act` returns. If it raises, this run is quarantined, and the script goes on with the other runs.
local function isolated(uid, act)
  local ok, result = pcall(act)
  if ok then return result end
  local problem = type(result) == 'table' and result.err or tostring(result)
  pcall(quarantine, uid, "the run's keys in Redis are damaged: " .. problem)
end

-- Like `read_task`, but a damaged state quarantines the run, which would otherwise wait for the task for ever.
local function require_task(uid, task_id)
  local task = read_task(uid, task_id)
  if task or redis.call('HEXISTS', keys.tasks(uid), task_id) == 0 then return task end
  if needs_newer_release(uid) then
    redis.call('ZADD', keys.leases(), now + 1, member(uid, task_id)) -- A newer coordinator's sweep will find it there.
  else
    quarantine(uid, 'the state of task ' .. task_id .. ' is damaged')
    delete_task(uid, task_id)
  end
  return nil
end

local function is_leased_to(task, token) return task and task.token == token and task.state ~= STOPPING end

-- Tells Celery how many members the task's chord has. Workers that leave the counting to Celery need it.
local sized = {}
local function set_chord_size(task)
  if task.chord == '' or sized[task.chord] then return end
  sized[task.chord] = true
  redis.call('SET', keys.chord(string.format(CHORD_SIZE_KEY, task.chord)), task.size, 'EX', CHORD_SECONDS)
end

-- Records that the task's message is about to be sent, and returns the fields of a `routing.Send`. The stamps of one
-- script are a microsecond apart, so that they keep the order of its messages.
local stamps, busy = 0, {}
local function mark_sent(uid, task_id, task, priority)
  remove_from_unclaimed(uid, task_id, task)
  set_chord_size(task)
  stamps = stamps + 1
  local stamp = seconds(now + stamps * 1e-6)
  task.state, task.line = SENT, priority_queue(task.queue, priority)
  save_task(uid, task_id, task)
  redis.call('ZADD', keys.unclaimed(task.line), stamp, member(uid, task_id))
  busy[task.line] = busy[task.line] or redis.call('SADD', keys.busy_queues(), task.line)
  local traceparent = type(task.traceparent) == 'string' and task.traceparent or ''
  return {uid, tonumber(task_id), task.queue, priority, task.chord, task.position, task.size, stamp, traceparent}
end

-- Adds the task to `sends` if it is in that state.
local function send_if(sends, state, uid, task_id, priority)
  local task = require_task(uid, task_id)
  if task and task.state == state then sends[#sends + 1] = mark_sent(uid, task_id, task, priority) end
end

local function extend_lease(uid, task_id, task, lease_seconds)
  remove_from_unclaimed(uid, task_id, task)
  task.state = RUNNING
  save_task(uid, task_id, task)
  redis.call('ZADD', keys.leases(), now + lease_seconds, member(uid, task_id))
end

local function task_fact(task_id, task, fact)
  fact.work, fact.ticket = task.work, tonumber(task_id)
  return cjson.encode(fact)
end

-- Ends a task's lease, and tells the engine that the task was lost. A worker that is shutting down hands its tasks back.
local function expire_lease(uid, task_id, task, handed_back)
  redis.call('ZREM', keys.leases(), member(uid, task_id))
  if task.state == STOPPING then return delete_task(uid, task_id, task) end
  if task.state ~= RUNNING then return end
  if release_all(uid, task_id) then task.token = nil end
  if not handed_back then count(redis.call('HGET', keys.run(uid), 'version'), 'expired total ', 1) end
  task.state = EXPIRED
  task.lapsed_at = add_fact(uid, task_fact(task_id, task, {type = 'lost', handed_back = handed_back}))
  save_task(uid, task_id, task)
  wake(uid)
end
