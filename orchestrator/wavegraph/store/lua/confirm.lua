#!lua flags=allow-oom
-- Records that these tasks' messages are in their queues by now, so that the sweep does not take them for lost.
--
-- A message's stamp is the time of the script that asked for it to be sent. Coordinators send at the same time, so a
-- queue is not in the order of its stamps. But a message is pushed after its stamp and before its confirmation. So one
-- that was confirmed before the stamp of a queue's oldest message has left that queue.
---@param tasks       json     As {priority queue, "UID TASK_ID"}, in the order in which they were sent.
---@param first_stamp string   Of the batch that they are part of.
---@param has_more    boolean  The coordinator has yet to send the rest of the batch.

-- If the coordinator confirms nothing more for this long, it may have died, and the sweep sends the rest.
local SENDING_SECONDS = 2

for index, task in ipairs(tasks) do
  redis.call('ZADD', keys.unclaimed(task[1]), 'XX', 'GT', seconds(now + index * 1e-6), task[2])
end
if has_more then
  redis.call('ZADD', keys.sending(), now + SENDING_SECONDS, first_stamp)
else
  redis.call('ZREM', keys.sending(), first_stamp)
end
