-- Which of the broker's queues have a live worker. A script reads no more descriptions than its questions need.

local unread_members, queues_with_worker = nil, {}

-- Whether live workers consume other queues, and none consumes this one. If no worker is alive at all, as just after an
-- outage of Redis, no queue is singled out.
local function lacks_worker(queue)
  unread_members = unread_members or redis.call('ZRANGE', keys.alive(), '(' .. seconds(now), '+inf', 'BYSCORE')
  while not queues_with_worker[queue] and #unread_members > 0 do
    local stamped = redis.call('HGET', keys.members(), table.remove(unread_members))
    local description = decode(select(2, split(stamped or '')))
    local queues = description and description.queues
    for _, each in ipairs(type(queues) == 'table' and queues or {}) do queues_with_worker[each] = true end
  end
  return not queues_with_worker[queue] and next(queues_with_worker) ~= nil
end
