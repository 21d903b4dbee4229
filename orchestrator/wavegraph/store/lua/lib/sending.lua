-- Records that these tasks' messages are in their queues by now, so that the sweep does not take them for lost. Each is
-- {priority queue, "UID TASK_ID"}, in the order in which they were sent.
--
-- A message's stamp is the time of the script that asked for it to be sent. Coordinators send at the same time, so a
-- queue is not in the order of its stamps. But a message is pushed after its stamp and before its confirmation. So one
-- that was confirmed before the stamp of a queue's oldest message has left that queue.
--
-- A confirmation may wait for the coordinator's next read or sweep, since a task is lost only after a second check.
-- This uses pcall, so that a damaged index does not fail the run that is being read.
local function confirm(sent)
  for index, task in ipairs(sent) do
    redis.pcall('ZADD', keys.unclaimed(task[1]), 'XX', 'GT', seconds(now + index * 1e-6), task[2])
  end
end
