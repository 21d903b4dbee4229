#!lua flags=allow-oom
-- uses runs
-- uses limits
-- uses tasks
-- Requests a permit for one call inside a running node. Returns 1 if the call has it. Otherwise the request waits for
-- as long as the task's lease lasts. A replay counts no second start.
---@param uid           string
---@param task_id       string
---@param token         string
---@param lease_seconds number
---@param call          string  The node's own name for the call.
---@param quota         json

return isolated(uid, function()
  local task = require_task(uid, task_id)
  if not is_leased_to(task, token) then return 0 end
  -- Only the expiry of a lease frees the permit of a worker that dies, so an expired task needs a new lease first.
  if task.state ~= RUNNING then extend_lease(uid, task_id, task, lease_seconds) end
  return acquire(uid, task_id, call, quota) and 1 or 0
end) or 0
