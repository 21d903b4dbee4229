#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses limits
-- uses tasks
-- uses pauses
-- uses signals
-- Stores one step of a run: its changes, its events, and what is to happen next. No other script changes the revision.
-- Returns the messages to send, or nothing if another coordinator committed first.
---@param uid              string
---@param read_revision    string  The revision that the step started from.
---@param revision         string  Random.
---@param facts_used       number  Zero in all but the last part of a commit. See store/parts.py.
---@param last_fact        json    The last fact that the step read, as {index, at}.
---@param staged           list    In the first part of a commit, the revisions that its later parts follow.
---@param status           string
---@param version          string
---@param fields           pairs   Of the run's hash: the rows that changed, and the format if that did.
---@param deleted_rows     list
---@param values           pairs
---@param events           list
---@param starts           json    New tasks, as {id, payload, state, priority}.
---@param restarts         json    Tasks whose lease expired, as {id, payload}.
---@param revoked          list    Task ids.
---@param awaited_stops    list    The same, for those whose stop the engine is to be told of.
---@param timers           pairs   Each timer's time, or '' to clear it.
---@param opened_questions list
---@param closed_questions list
---@param receives         json    The commands ListReceive, UnlistReceive and SettleOffer, in order.
---@param outbox           json    As {topic, text, most_entries}. Only a capped topic has `most_entries`.
---@param metrics          json    As lists of a field, a node and an amount.

local MOST_METRIC_FIELDS = 500

-- A counter's first increment is written at once. Those that follow in the same batch are summed here, and written last.
local sums = {}
function after_calls()
  for version, fields in pairs(sums) do
    for field, sum in pairs(fields) do
      if sum > 0 then count(version, field, string.format('%d', sum)) end
    end
  end
end

-- Once the hash is full, nodes that are not in it yet are counted under one empty name. That bounds the number of series.
local function store_metrics(version, metrics)
  sums[version] = sums[version] or {}
  local fields, names = sums[version], {[''] = ''}
  for _, metric in ipairs(metrics) do
    local measure, node, amount = unpack(metric)
    local field = measure .. ' ' .. node
    if not (fields[field] or names[node]) then
      local key = keys.metrics(version)
      local is_known = redis.pcall('HEXISTS', key, 'node sum ' .. node) ~= 0
      names[node] = (is_known or redis.call('HLEN', key) < MOST_METRIC_FIELDS) and node or ''
    end
    if names[node] == '' then field = measure .. ' ' end
    if not fields[field] then count(version, field, amount) end
    fields[field] = fields[field] and fields[field] + amount or 0
  end
end

local orphaned = {}
local function is_orphaned(version)
  orphaned[version] = orphaned[version] or redis.call('HEXISTS', keys.target_versions(), version)
  return orphaned[version] == 1
end

-- batched
local sends, run, inbox = {}, keys.run(uid), keys.inbox(uid)
local current, requested, fault, is_cancelling, consumed, errors, old_version, old_status = unpack(
  redis.call('HMGET', run, 'revision', 'requested', 'fault', 'cancelling', 'consumed', 'errors', 'version', 'status'))
if current == revision then -- This is a replay. The first reply was lost, so its messages have not been sent.
  for _, start in ipairs(starts) do send_if(sends, SENT, uid, start.id, start.priority) end
  for _, restart in ipairs(restarts) do send_if(sends, SENT, uid, restart.id, RECOVERY_PRIORITY) end
  return sends
end
if current ~= read_revision or fault then return false end
-- A failover may have lost the facts that the step read, and others may stand in their place.
local entry, following = unpack(redis.call('LRANGE', inbox, last_fact.index, last_fact.index + 1))
if tonumber(string.match(entry or '', '^%S+ (%S+)')) ~= last_fact.at then return false end
-- It may also have lost later parts of this commit, which could then never be finished.
for _, follows in ipairs(staged) do
  if redis.call('HEXISTS', keys.parts(uid), follows) == 0 then return false end
end

local function store_record()
  call_with('HSET', keys.values(uid), values)
  call_with('RPUSH', keys.events(uid), events)
  for _, word in ipairs({'consumed', string.format('%d', consumed), 'revision', revision}) do fields[#fields + 1] = word end
  call_with('HSET', run, fields)
  if errors then deleted_rows[#deleted_rows + 1] = 'errors' end
  call_with('HDEL', run, deleted_rows)
  -- Unless a part of this commit follows, all stored parts are done, or belong to commits that have lost to this one.
  if facts_used > 0 then redis.call('UNLINK', keys.parts(uid)) end
  if version ~= old_version then set_version(uid, version) end
  -- The run has changed, so whether it can leave an orphaned version has to be checked again. See orphaned.lua.
  -- One that has ended stays where it is. It shows as running until its inbox is empty, and each check would refill that.
  if not ENDED[status] and is_orphaned(version) then
    redis.call('SADD', keys.unchecked(version), uid)
  end
end

local function store_outbox()
  for _, entry in ipairs(outbox) do
    if entry.most_entries then
      redis.call('XADD', keys.stream(entry.topic), 'MAXLEN', '~', entry.most_entries, '*', entry.topic, entry.text)
    else
      post(entry.topic, entry.text)
    end
  end
end

local function trim_inbox(has_more)
  redis.call('LTRIM', inbox, facts_used, -1)
  if has_more then
    redis.call('ZADD', keys.due(), NOW, uid)
  else
    redis.call('ZREM', keys.due(), uid)
  end
end

local function start_and_revoke_tasks()
  local graph = #starts + #revoked > 0 and paused_graph(uid, true)
  local place = graph and keep_place(graph, uid, revoked)
  for _, start in ipairs(starts) do
    local task = start.state
    task.reports, task.lapsed_at = 0, 0
    redis.call('HSET', keys.tasks(uid), start.id, start.payload)
    if task.position == 0 and task.chord ~= '' then redis.call('SADD', keys.run_chords(uid), task.chord) end
    if not (graph and hold_back(graph, uid, start.id, task, start.priority, place)) then
      sends[#sends + 1] = mark_sent(uid, start.id, task, start.priority)
    end
  end
  for _, task_id in ipairs(revoked) do revoke_task(uid, task_id) end
  for _, task_id in ipairs(awaited_stops) do revoke_and_await(uid, task_id) end
end

local function restart_tasks()
  for _, restart in ipairs(restarts) do
    local task = require_task(uid, restart.id)
    -- If the lease expired again after the facts that this step used, the payload may lack the journal's latest
    -- entries. The next step restarts the task then.
    if task and task.state == EXPIRED and task.lapsed_at <= consumed then
      redis.call('HSET', keys.tasks(uid), restart.id, restart.payload)
      sends[#sends + 1] = mark_sent(uid, restart.id, task, RECOVERY_PRIORITY)
    end
  end
end

local function store_timers_and_questions()
  for i = 1, #timers, 2 do
    local timer, time = timers[i], timers[i + 1]
    if time == '' then remove_entry(TIMERS, uid, timer) else add_entry(TIMERS, uid, timer, time) end
  end
  for _, id in ipairs(closed_questions) do remove_entry(QUESTIONS, uid, id) end
  for _, id in ipairs(opened_questions) do add_entry(QUESTIONS, uid, id, redis.call('INCR', keys.question_counter())) end
end

return isolated(uid, function()
  consumed = (consumed or 0) + facts_used
  store_record()
  store_outbox()
  store_metrics(version, metrics)
  local has_more = facts_used == 0 or following ~= nil
  trim_inbox(has_more)
  start_and_revoke_tasks()
  store_timers_and_questions()
  if #receives > 0 then
    store_receives(uid, receives)
    -- A signal that was kept may have been offered just now.
    requested, old_status = unpack(redis.call('HMGET', run, 'requested', 'status'))
  end
  -- The run shows as running until the engine has seen every client's request. It shows as ended only once its inbox
  -- is empty, so that its revision no longer changes under a client that is about to retry it.
  local has_seen_requests = (tonumber(requested) or 0) <= consumed
  -- The early parts of a commit say 'running'. A run that has ended is not told so, or it would end a second time.
  local stays = status == old_status or (facts_used == 0 and ENDED[old_status])
  if has_seen_requests and not stays and not (ENDED[status] and has_more) then set_status(uid, status) end
  -- A run that outlives its cancel is undoing, and an undo's questions accept answers.
  if is_cancelling and has_seen_requests and not ENDED[status] then redis.call('HDEL', run, 'cancelling') end
  restart_tasks()
  if #events > 0 then redis.pcall('PUBLISH', keys.events_channel(uid), '') end
  if facts_used == 0 then wake(uid) end
  return sends
end) or false
