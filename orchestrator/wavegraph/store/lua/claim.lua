#!lua
-- batched
-- uses blobs
-- uses runs
-- uses limits
-- uses tasks
-- uses pauses
-- uses cache
-- uses cached_tasks
-- uses inputs
-- Leases a task to a worker. Returns the run's format and features, the graph's version, the work's key, the task,
-- some of its inputs, and whether the worker is to report its start. Returns only the first two if the run needs a newer
-- release, and nothing if the task is gone, is leased to another, or has to wait for a permit or a resume. A replay finds
-- its own token, and gets the same reply.
---@param uid           string
---@param task_id       string
---@param token         string  Random, and new for each claim.
---@param worker        string
---@param pid           string  The process that will run the task.
---@param lease_seconds number
---@param key_ids       string? The worker's encryption keys. Without one that the run needs, it is like an older release.
---@param known         string? The snapshot of this run that the process was last given.
---@param deferred      list    The nodes whose start the worker reports itself, which is when their timeout begins.

local function is_deferred(task)
  for _, node in ipairs(deferred) do
    if node == string.match(task.work, '^%d+/%d*/(.*)$') then return true end
  end
  return false
end

local function claim()
  local format, features = unpack(redis.call('HMGET', keys.run(uid), 'format', 'features'))
  if is_newer(format, features) then return {format, features} end
  if lacks_key(features, key_ids) then return {format, features} end
  local task = require_task(uid, task_id)
  if not is_leased_to(task, token) then
    -- This may be the replay of a claim whose task was revoked since. The worker never began that task, so its
    -- heartbeat must not find the lease and stop the process.
    local was_claimed = not task or task.worker
    if was_claimed and redis.call('HDEL', keys.worker_leases(worker), token) == 1 and task and task.token == token then
      delete_task(uid, task_id, task)
    end
    if not task or task.state ~= SENT then return false end
    local graph = paused_graph(uid)
    if graph and hold_back_sent(graph, uid, task_id, task) then return false end
    if not admit(uid, task_id, task) then
      remove_from_unclaimed(uid, task_id, task)
      task.state = WAITING
      save_task(uid, task_id, task)
      return false
    end
    task.token, task.reports, task.worker, task.since = token, 0, worker, now
    redis.call('HSET', keys.worker_leases(worker), token, member(uid, task_id) .. ' ' .. pid)
    if not is_deferred(task) then push_fact(uid, task_fact(task_id, task, {type = 'started', worker = worker})) end
  end
  extend_lease(uid, task_id, task, lease_seconds)
  local payload = redis.call('HGET', keys.tasks(uid), task_id) or ''
  local is_readable, inputs = pcall(inputs_of, uid, payload, known) -- The task may be damaged.
  return {format, features, task.version, task.work, payload, is_readable and inputs or {''}, is_deferred(task)}
end

return isolated(uid, claim) or false
