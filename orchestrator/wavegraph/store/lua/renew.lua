#!lua flags=allow-oom
-- uses runs
-- uses limits
-- uses tasks
-- Renews the leases of a worker's live tasks, and ends the others. Returns the tokens of live tasks that were revoked
-- or have gone to another worker. The worker is to stop those, and report them as dead in its next call.
---@param worker        string
---@param lease_seconds number
---@param verdicts      pairs   For each token: alive, dead or handed_back.

-- Returns whether the task may go on.
local function renew(uid, task_id, token, verdict)
  local task = require_task(uid, task_id)
  if not task or task.token ~= token then return false end
  if verdict ~= 'alive' then
    task.token = nil
    save_task(uid, task_id, task)
    expire_lease(uid, task_id, task, verdict == 'handed_back')
  elseif task.state == STOPPING then
    redis.call('ZADD', keys.leases(), now + lease_seconds, member(uid, task_id))
  else
    extend_lease(uid, task_id, task, lease_seconds)
    return true
  end
end

local unwanted = {}
for i = 1, #verdicts, 2 do
  local token, verdict = verdicts[i], verdicts[i + 1]
  local uid, task_id = string.match(redis.call('HGET', keys.worker_leases(worker), token) or '', '^(%S+) (%S+)')
  if uid then
    local goes_on = isolated(uid, function() return renew(uid, task_id, token, verdict) end)
    if verdict ~= 'alive' then
      redis.call('HDEL', keys.worker_leases(worker), token)
    elseif not goes_on then
      unwanted[#unwanted + 1] = token
    end
  end
end
return unwanted
