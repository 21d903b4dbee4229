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
  local queues = {}
  for index, task in ipairs(sent) do
    local words = queues[task[1]] or {}
    words[#words + 1] = seconds(now + index * 1e-6)
    words[#words + 1] = task[2]
    queues[task[1]] = words
  end
  -- A coordinator confirms a portion at a time, so these are few enough for unpack.
  for queue, words in pairs(queues) do redis.pcall('ZADD', keys.unclaimed(queue), 'XX', 'GT', unpack(words)) end
end
