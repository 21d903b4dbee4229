#!lua flags=allow-oom
-- uses runs
-- uses audit
-- uses bulk
-- Stores a bulk action, in place of the oldest that has ended if there are too many. Returns nothing if all are running.
-- It changes nothing if the id is taken.
-- A full Redis accepts it, because deleting runs is how room is made.
---@param id          string
---@param action      string
---@param request     string
---@param audit_entry string
---@param most_kept   number

if redis.call('EXISTS', keys.bulk_action(id)) == 1 then return 1 end

local function forget_oldest_ended()
  for _, each in ipairs(redis.call('LRANGE', keys.bulk_actions(), 0, -1)) do
    if redis.call('HGET', keys.bulk_action(each), 'status') ~= 'running' then
      redis.call('UNLINK', keys.bulk_action(each))
      return redis.call('LREM', keys.bulk_actions(), 1, each)
    end
  end
end

if redis.call('LLEN', keys.bulk_actions()) >= most_kept and not forget_oldest_ended() then return false end
redis.call('RPUSH', keys.bulk_actions(), id)
redis.call('HSET', keys.bulk_action(id), 'request', request, 'status', 'running', 'created', seconds(now),
  'after', 0, 'next_at', seconds(now), 'acted', 0, 'refused', 0)
post_turn(id, 1, 0)
audit(action, audit_entry)
return 1
