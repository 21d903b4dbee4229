-- Paused graphs. Include it after `tasks`.
--
-- A task of a paused graph waits in that graph's backlog, where it has no message, lease or permit. Its state is WAITING,
-- which every release knows. The claim is what enforces a pause. Commits and limits look too, so as to send fewer
-- messages and reserve no permit. After a resume the sweep sends the backlog, and new tasks join it until it is empty.

-- A score in the backlog is the task's priority in these units, plus the microsecond at which it began to wait.
local PRIORITY_UNIT = 1e15

-- A timeout that a pause holds back is looked at no more often than this.
local RECHECK_SECONDS = 5

local function is_paused(graph) return redis.call('HEXISTS', keys.paused(), graph) == 1 end

-- The run's graph, if that is paused. With `or_resuming`, also if it still has a backlog. No script both pauses and asks.
local none_is_held = false
local function paused_graph(uid, or_resuming)
  none_is_held = none_is_held or redis.call('EXISTS', keys.paused(), keys.resuming()) == 0
  if none_is_held then return nil end
  local graph = redis.call('HGET', keys.run(uid), 'graph') or ''
  local is_held = is_paused(graph) or (or_resuming and redis.call('SISMEMBER', keys.resuming(), graph) == 1)
  return is_held and graph or nil
end

-- Puts the task in the graph's backlog, and returns true. The polls and revokes of users' Celery tasks are no nodes, so
-- they go on. `place` is the microsecond at which it began to wait, if that was earlier.
local held = 0
local function hold_back(graph, uid, task_id, task, priority, place)
  if string.sub(task.work, 1, #CALL_PREFIX) == CALL_PREFIX then return false end
  held = held + 1
  local microsecond = place and place + held - 1 or math.floor(now * 1e6) + held
  remove_from_unclaimed(uid, task_id, task)
  task.state, task.line, task.backlog = WAITING, priority_queue(task.queue, priority), graph
  save_task(uid, task_id, task)
  redis.call('ZADD', keys.backlog(graph), priority * PRIORITY_UNIT + microsecond % PRIORITY_UNIT, member(uid, task_id))
  return true
end

-- The microsecond at which a task began to wait in a backlog or in its queue, if it does.
local function place_of(uid, task_id, task)
  local name = member(uid, task_id)
  local score = task.backlog and redis.call('ZSCORE', keys.backlog(task.backlog), name)
  local stamp = redis.call('ZSCORE', keys.unclaimed(task.line), name)
  local microsecond = tonumber(score) or (stamp and math.floor(stamp * 1e6 + 0.5))
  return microsecond and microsecond % PRIORITY_UNIT or nil
end

-- A deploy revokes a run's waiting tasks, and a later commit starts others in their stead. So during one pause, a run
-- keeps the earliest place of the tasks that it has had revoked. Returns that place, if it has one.
local function keep_place(graph, uid, revoked)
  local pause = split(redis.call('HGET', keys.paused(), graph) or '')
  if not pause then return nil end
  local kept_in, kept = split(redis.call('HGET', keys.run(uid), 'backlog_place') or '')
  local earliest = kept_in == pause and tonumber(kept) or nil
  for _, task_id in ipairs(revoked) do
    local task = read_task(uid, task_id)
    local place = task and place_of(uid, task_id, task)
    if place and place < (earliest or math.huge) then
      earliest = place
      redis.call('HSET', keys.run(uid), 'backlog_place', string.format('%s %.0f', pause, place))
    end
  end
  return earliest
end

-- Like `hold_back`, for a task that was in its queue. It keeps its place, and gives up any reserved permit.
local function hold_back_sent(graph, uid, task_id, task)
  local priority = RECOVERY_PRIORITY
  for each in pairs(PRIORITY_SUFFIXES) do
    if priority_queue(task.queue, each) == task.line then priority = each end
  end
  if not hold_back(graph, uid, task_id, task, priority, place_of(uid, task_id, task)) then return false end
  local request = request_name(uid, task_id, WHOLE_TASK)
  if task.quota and redis.call('ZREM', keys.limit_reserved(task.quota.key), request) == 1 then
    check_quota_at(task.quota.key, now)
  end
  return true
end

-- For how many seconds the graph has been paused since that time.
local function paused_seconds(graph, since)
  local spans, total = redis.call('LRANGE', keys.past_pauses(graph), 0, -1), 0
  local current = redis.call('HGET', keys.paused(), graph)
  if current then spans[#spans + 1] = member((split(current)), seconds(now)) end
  for _, span in ipairs(spans) do
    local from, to = split(span)
    total = total + math.max(to - math.max(from, since), 0)
  end
  return total
end

-- Two timeouts run while no code does: that of a subgraph, and that of a node which has lost its worker. They do not
-- count the time for which the graph was paused. Returns when to look at such a timer again, or nothing if it is due.
local function postponed(uid, timer)
  if string.sub(timer, 1, #WORK_TIMER) ~= WORK_TIMER then return nil end
  local graph = redis.call('HGET', keys.run(uid), 'graph') or ''
  if not is_paused(graph) and redis.call('EXISTS', keys.past_pauses(graph)) == 0 then return nil end
  local work = decode(redis.call('HGET', keys.run(uid), timer)) -- The timer has the name of its work's row.
  if not (work and work.due and (work.phase == 'nested' or work.phase == 'lost')) then return nil end
  local left = work.due + paused_seconds(graph, work.since) - now
  if left <= 0 then return nil end
  return now + (is_paused(graph) and math.max(left, RECHECK_SECONDS) or left)
end
