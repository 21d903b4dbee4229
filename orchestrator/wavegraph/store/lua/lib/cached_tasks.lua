-- Decides whether a task of a cached node has a hit, computes its entry, or waits. Include it after `tasks` and `cache`.
--
-- The right to compute an entry is the one permit of a quota, so it is freed with its task's lease, and the other tasks
-- wait for it as for a shared limit. A task takes that right only once it can run. So it never holds it while it waits
-- for its node's limit, for a worker or for a resume.

local function computing_quota(entry) return {key = 'cache:' .. entry, concurrent = 1, starts = 0, period = 0, entry = entry} end

-- Returns whether the task may start. If not, it is waiting. A hit needs no permit of the node's limit.
local function admit(uid, task_id, task)
  if not task.cache then return not task.quota or acquire(uid, task_id, WHOLE_TASK, task.quota, task.worker ~= nil) end
  local use, computing = task.cache, computing_quota(task.cache.entry)
  local text, needed = usable_text(use), nil
  if not text then needed = redis.call('EXISTS', keys.limit_acquired(computing.key)) == 1 and computing or task.quota end
  task.awaits_entry = needed == computing
  local requested = requested_quota(uid, task_id, WHOLE_TASK)
  if requested and not (needed and needed.key == requested.key) then release(uid, task_id, WHOLE_TASK) end
  if needed and not acquire(uid, task_id, WHOLE_TASK, needed, task.worker ~= nil) then return false end

  if text then -- The task gets a copy, because the entry may be dropped before its worker has read it.
    redis.call('HSET', keys.hits(uid), task_id, text)
    hold_blobs_for_run(uid, blobs_of('cache ' .. use.entry))
    redis.call('ZADD', keys.cache_used(), 'XX', now, use.entry)
  else
    redis.call('HDEL', keys.hits(uid), task_id)
    redis.call('HSET', keys.permits(uid, task_id), COMPUTING, cjson.encode(computing))
    redis.call('SADD', keys.limit_acquired(computing.key), request_name(uid, task_id, COMPUTING))
  end
  count(task.version, (text and 'cache hits ' or 'cache misses ') .. use.node, 1)
  return true
end
