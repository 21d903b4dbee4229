#!lua flags=allow-oom
-- uses runs
-- uses limits
-- uses tasks
-- Counts an error in advancing a run, and quarantines the run after too many in a row. Returns 1 if it is quarantined.
---@param uid         string
---@param operation   string  A random id, so that a replay counts once.
---@param reason      string
---@param most_errors number

local RETRY_SECONDS = 0.2

return isolated(uid, function()
  local last_operation, errors, fault = unpack(redis.call('HMGET', keys.run(uid), 'blamed', 'errors', 'fault'))
  if fault then return 1 end
  -- The run may have been deleted, or another coordinator may have advanced it.
  if redis.call('EXISTS', keys.run(uid), keys.inbox(uid)) < 2 then return 0 end
  errors = (tonumber(errors) or 0) + (last_operation == operation and 0 or 1)
  if errors >= most_errors then
    quarantine(uid, reason)
    return 1
  end
  redis.call('HSET', keys.run(uid), 'blamed', operation, 'errors', errors)
  redis.call('ZADD', keys.due(), now + RETRY_SECONDS, uid)
  return 0
end) or 1
