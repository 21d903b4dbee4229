#!lua
-- batched
-- uses blobs
-- uses runs
-- uses limits
-- uses tasks
-- uses chords
-- Adds a running task's report to its run's inbox, and counts an outcome for its chord. Returns 1 if the report is
-- stored, and 0 if the token is no longer valid.
---@param uid           string
---@param task_id       string
---@param token         string
---@param worker        string
---@param lease_seconds number
---@param number        number   Counts the reports under this token, so that a replay is not stored twice.
---@param is_outcome    boolean  The task ends with this report.
---@param is_urgent     boolean  Wake a coordinator now, without waiting for the chord.
---@param fact          string
---@param fact_format   number
---@param values        pairs
---@param private       pairs
---@param blobs         list

local function report()
  local task = require_task(uid, task_id)
  if not is_leased_to(task, token) then
    if is_outcome and task and task.token == token then delete_task(uid, task_id, task) end -- It was stopping.
    -- This may be the replay of an outcome that was stored. If so, the token has left the worker's leases: apart from
    -- the worker's own heartbeat, only a stored outcome removes it.
    return is_outcome and 1 - redis.call('HEXISTS', keys.worker_leases(worker), token) or 0
  end
  if number <= task.reports then return 1 end

  call_with('HSET', keys.values(uid), values)
  call_with('HSET', keys.private(uid), private)
  hold_blobs_for_run(uid, blobs)
  push_fact(uid, fact, fact_format)
  if is_outcome then
    delete_task(uid, task_id, task)
    redis.call('HDEL', keys.worker_leases(worker), token)
    -- A chord that cannot be counted fails no run, since the sweep advances the run all the same.
    local is_counted, was_last = pcall(count_member, uid, task_id, task)
    if is_counted and was_last then return 1 end
  else
    task.reports = number
    extend_lease(uid, task_id, task, lease_seconds)
  end
  if is_urgent then wake(uid) end
  return 1
end

return isolated(uid, report) or 0
