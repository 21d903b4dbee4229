-- Counts the members of chords, in the keys and the encoding of Celery's Redis backend. So a worker that leaves the
-- counting to Celery, as those of the first release do, can run some members of a chord, and the last one of either
-- kind sends the callback.

local function chord_key(template, chord) return keys.chord(string.format(template, chord)) end

-- Counts a task whose outcome has been stored. Returns whether it was the last, and has sent the callback.
local function count_member(uid, task_id, task)
  if task.chord == '' then return false end
  local size_key = chord_key(CHORD_SIZE_KEY, task.chord)
  if task.size > 1 then
    local results = chord_key(CHORD_RESULTS_KEY, task.chord)
    redis.call('ZADD', results, task.position, string.format(CHORD_RESULT, uid, task_id))
    local counted = redis.call('ZCARD', results)
    if counted == 1 then redis.call('EXPIRE', results, CHORD_SECONDS) end
    if counted < task.size then return false end
    redis.call('UNLINK', size_key, results, chord_key(CHORD_MEMBERS_KEY, task.chord))
  else
    redis.call('DEL', size_key)
  end
  redis.call('LPUSH', keys.queue(COORDINATORS), string.format(CALLBACK_MESSAGE, uid, uid))
  return true
end
