#!lua flags=allow-oom
-- Records that a running child serves this opening of its parent's wait, so that no cancel meant for an earlier one is
-- accepted. A child that has ended, or that its parent has cancelled, is left to be retried for this opening.
---@param uid     string
---@param opening number

local status, is_withdrawn, latest = unpack(redis.call('HMGET', keys.run(uid), 'status', 'withdrawn', 'opening'))
if status and not ENDED[status] and not is_withdrawn and opening > (tonumber(latest) or 0) then
  redis.call('HSET', keys.run(uid), 'opening', opening)
end
