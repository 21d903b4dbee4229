#!lua flags=allow-oom
-- Returns the overdue run to advance next, if there is one. The run is postponed, so that other coordinators leave it
-- alone for a moment. Only a commit makes it not due.
--
-- To order overdue runs by priority, this moves their scores below zero, into one band for each priority. A run there is
-- still overdue to every other script, and keeps its order within the band.
---@param by_priority boolean  Otherwise the run that has been due for longest is taken, whatever its priority.
---@param head_start  number   If none is overdue, take one that will be within so many seconds.

local ADVANCE_SECONDS = 1
local MOST_MOVED = 1000
local BAND_SECONDS = 1e10
local OFFSETS = {high = -3 * BAND_SECONDS, normal = -2 * BAND_SECONDS, low = -BAND_SECONDS}

local function due_between(min, max, most)
  return redis.call('ZRANGE', keys.due(), min, max, 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
end

-- A run with new facts is overdue at once if a less urgent run is, since its message may be behind a backlog of those.
local function move_into_bands()
  local last = redis.call('ZRANGE', keys.due(), 0, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  local due = due_between(0, now + CALLBACK_SECONDS, MOST_MOVED)
  for i = 1, #due, 2 do
    local uid = due[i]
    local offset = OFFSETS[redis.pcall('HGET', keys.run(uid), 'priority')] or OFFSETS.normal
    if tonumber(due[i + 1]) <= now or (last and offset + BAND_SECONDS <= tonumber(last)) then
      redis.call('ZINCRBY', keys.due(), offset, uid)
    end
  end
end

local function longest_due()
  local found, earliest = nil, math.huge
  for _, offset in pairs(OFFSETS) do
    local uid, score = unpack(due_between(offset, offset + BAND_SECONDS - 1, 1))
    if uid and score - offset < earliest then found, earliest = uid, score - offset end
  end
  return found
end

move_into_bands()
local uid = not by_priority and longest_due() or due_between('-inf', now + head_start, 1)[1]
if uid then redis.call('ZADD', keys.due(), now + ADVANCE_SECONDS, uid) end
return uid
