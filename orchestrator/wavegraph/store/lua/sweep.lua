#!lua flags=allow-oom
-- uses runs
-- uses limits
-- uses tasks
-- uses pauses
-- uses workers
-- uses sending
-- Finds all that is overdue, and turns expired leases and due timers into facts. Returns how many runs are overdue, how
-- many of the outbox's entries are due, the lost messages to send again, the messages of tasks that now have a permit
-- or have left a backlog, the seconds until the next sweep, and how many schedules are due.
---@param lease_seconds number
---@param lost_after    number  For how many seconds a message may be neither in its queue nor claimed.
---@param busy_pause    number  The seconds between sweeps while any run has work in progress.
---@param head_start    number  For how many seconds a run counts as overdue before it is.
---@param most          number  How many of each kind to handle.
---@param sent          json    The messages to confirm.

local IDLE_PAUSE = math.min(1, lease_seconds / 4)

local function overdue(key) return redis.call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, most) end

-- Calls `act` for each "UID NAME", with its score. Each is removed from the sorted set first, so that one that fails does not repeat.
local function drain(key, members, act)
  for _, each in ipairs(members) do
    local score = tonumber(redis.call('ZSCORE', key, each))
    redis.call('ZREM', key, each)
    local uid, name = split(each)
    if uid then isolated(uid, function() act(uid, name, score) end) end
  end
end

-- A long gap since the last sweep may mean that Redis was down. Workers then get one more lease period to renew.
local function expire_leases()
  local last_sweep, spared_until = unpack(redis.call('HMGET', keys.sweep(), 'tick', 'spared_until'))
  if now - tonumber(last_sweep or 0) > lease_seconds / 2 then spared_until = seconds(now + lease_seconds) end
  redis.call('HSET', keys.sweep(), 'tick', seconds(now), 'spared_until', spared_until or 0)
  if now < tonumber(spared_until or 0) then return end
  drain(keys.leases(), overdue(keys.leases()), function(uid, task_id)
    local task = require_task(uid, task_id)
    if task then expire_lease(uid, task_id, task, false) end
  end)
end

local function fire_timers()
  drain(keys.timers(), overdue(keys.timers()), function(uid, timer, due)
    remove_entry(TIMERS, uid, timer)
    if redis.call('EXISTS', keys.run(uid)) == 0 then return end
    local later = postponed(uid, timer)
    if later then return add_entry(TIMERS, uid, timer, later) end
    local question = string.match(timer, '^' .. QUESTION_TIMER .. '(.*)$')
    if not question or remove_entry(QUESTIONS, uid, question) then
      add_fact(uid, cjson.encode({type = 'woke', timer = timer, due = due}))
      redis.call('ZADD', keys.due(), now, uid)
    end
  end)
end

-- A run that has been retried since its quarantine revokes its old tasks itself, and its new ones must stay.
local function finish_quarantines()
  for _, uid in ipairs(redis.call('HRANDFIELD', keys.revoking(), 1)) do
    local status = redis.pcall('HGET', keys.run(uid), 'status')
    local is_live = type(status) == 'string' and not ENDED[status]
    if is_live or not pcall(revoke_more, uid) then redis.call('HDEL', keys.revoking(), uid) end
  end
end

-- A task whose queue has no worker is sent without a reservation, so that it holds up no task of another queue. When a
-- worker claims it at last, it asks for its permit at its old position.
local function grant_permits()
  local sends, left = {}, 2 * most
  for _, quota_key in ipairs(overdue(keys.limits())) do
    if left <= 0 then break end
    left = left - reserve_for_waiting(quota_key, most, function(uid, task_id)
      return isolated(uid, function()
        local graph, task = paused_graph(uid), read_task(uid, task_id)
        if graph and task and task.state == WAITING then
          return not hold_back(graph, uid, task_id, task, PERMIT_PRIORITY)
        end
        send_if(sends, WAITING, uid, task_id, PERMIT_PRIORITY)
        return task and not lacks_worker(task.queue)
      end)
    end)
  end
  return sends
end

-- Adds the next tasks of one resumed graph's backlog to `sends`.
local function release_backlog(sends)
  local graph = redis.call('SRANDMEMBER', keys.resuming())
  if not graph then return end
  local backlog = keys.backlog(graph)
  drain(backlog, redis.call('ZRANGE', backlog, 0, most - 1), function(uid, task_id, score)
    send_if(sends, WAITING, uid, task_id, math.floor(score / PRIORITY_UNIT))
  end)
  if redis.call('EXISTS', backlog) == 0 then redis.call('SREM', keys.resuming(), graph) end
end

-- Every message that was confirmed before the watermark has left the queue, as sending.lua explains. The watermark is 0
-- if the oldest message is damaged.
local function watermark_of(queue)
  local oldest = redis.call('LINDEX', keys.queue(queue), -1)
  if not oldest then return now end
  local value = decode(oldest)
  for _, field in ipairs(STAMP_PATH) do value = type(value) == 'table' and value[field] end
  return tonumber(value) or 0
end

-- The first stamp of the oldest batch that a coordinator is still sending.
local function sending_since()
  redis.call('ZREMRANGEBYSCORE', keys.sending(), '-inf', now)
  local since = now
  for _, stamp in ipairs(redis.call('ZRANGE', keys.sending(), 0, -1)) do since = math.min(since, tonumber(stamp) or now) end
  return since
end

-- A task is lost if its message had left the queue at the previous check, and no worker has claimed it since.
local function find_lost_tasks()
  local sends = {}
  if now - tonumber(redis.call('HGET', keys.sweep(), 'checked') or 0) < lost_after then return sends end
  local sent_before, queues, left = sending_since(), redis.call('SMEMBERS', keys.busy_queues()), 3 * most
  for _, queue in ipairs(queues) do
    local unclaimed = keys.unclaimed(queue)
    local watermark = seconds(math.min(redis.call('HGET', keys.watermarks(), queue) or 0, sent_before))
    local lost = redis.call('ZRANGE', unclaimed, '-inf', '(' .. watermark, 'BYSCORE', 'LIMIT', 0, left)
    drain(unclaimed, lost, function(uid, task_id) send_if(sends, SENT, uid, task_id, RECOVERY_PRIORITY) end)
    left = left - #lost
    if left == 0 then return sends end -- The next sweep goes on with this check, under the same watermarks.
  end
  redis.call('HSET', keys.sweep(), 'checked', seconds(now))
  for _, queue in ipairs(queues) do redis.call('HSET', keys.watermarks(), queue, seconds(watermark_of(queue))) end
  return sends
end

-- This runs more often than the check for lost tasks, because sweeps stay frequent while any queue counts as busy.
local function forget_idle_queues()
  if now - tonumber(redis.call('HGET', keys.sweep(), 'tidied') or 0) < 1 then return end
  redis.call('HSET', keys.sweep(), 'tidied', seconds(now))
  for _, queue in ipairs(redis.call('SMEMBERS', keys.busy_queues())) do
    if redis.call('EXISTS', keys.unclaimed(queue)) == 0 then
      redis.call('HDEL', keys.watermarks(), queue)
      redis.call('SREM', keys.busy_queues(), queue)
    end
  end
end

local function next_pause()
  local pause = redis.call('EXISTS', keys.leases(), keys.due(), keys.busy_queues(), keys.revoking(), keys.resuming()) > 0
    and busy_pause or IDLE_PAUSE
  for _, key in ipairs({keys.timers(), keys.limits(), keys.outbox(), keys.schedules_due()}) do
    local time = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
    if time then pause = math.min(pause, math.max(time - now, 0)) end
  end
  return pause
end

confirm(sent)
expire_leases()
fire_timers()
finish_quarantines()
local permitted = grant_permits()
release_backlog(permitted)
local lost = find_lost_tasks()
forget_idle_queues()
local function count_due(key, by) return redis.call('ZCOUNT', key, '-inf', by) end
return {count_due(keys.due(), now + head_start), count_due(keys.outbox(), now), lost, permitted, seconds(next_pause()),
  count_due(keys.schedules_due(), now)}
