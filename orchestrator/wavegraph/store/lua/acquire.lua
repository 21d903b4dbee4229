#!lua flags=allow-oom
-- batched
-- uses runs
-- uses limits
-- uses tasks
-- Requests a permit for one call inside a running node. Returns 'acquired' if the call has it. Otherwise the request
-- waits for as long as the task's lease lasts, and the reply is 'waiting', or 'missed' if the call has let a reservation
-- run out. A replay counts no second start.
---@param uid           string
---@param task_id       string
---@param token         string
---@param lease_seconds number
---@param call          string  The node's own name for the call.
---@param quota         json

return isolated(uid, function()
  local task = require_task(uid, task_id)
  if not is_leased_to(task, token) then return 'waiting' end
  -- Only the expiry of a lease frees the permit of a worker that dies, so an expired task needs a new lease first.
  if task.state ~= RUNNING then extend_lease(uid, task_id, task, lease_seconds) end
  local has_missed = missed_reservation(uid, task_id, call, quota)
  return acquire(uid, task_id, call, quota) and 'acquired' or has_missed and 'missed' or 'waiting'
end) or 'waiting'
