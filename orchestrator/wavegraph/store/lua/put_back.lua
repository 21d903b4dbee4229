#!lua flags=allow-oom
-- uses runs
-- batched
-- Gives up a run that a coordinator took for a batch and did not step, so that any coordinator finds it in its old place.
---@param uid  string
---@param note string?  The `stepping` note that the coordinator's read has left, if it left one.
---@param due  string?  Its score before take_due.lua took it. Without one, it came by a message.

if note and redis.call('HGET', keys.run(uid), 'stepping') == note then redis.call('HDEL', keys.run(uid), 'stepping') end
if due then
  redis.call('ZADD', keys.due(), 'XX', 'LT', due, uid)
else
  wake(uid, 'RPUSH')
end
