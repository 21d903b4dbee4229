#!lua flags=allow-oom
-- Returns the overdue runs to advance next, each with its score. They are postponed, so that other coordinators leave
-- them alone for a moment. Only a commit makes a run not due.
--
-- To order overdue runs by priority, this moves their scores below zero, into one band for each priority. A run there is
-- still overdue to every other script, and keeps its order within the band.
---@param turns       list     One for each run to take: 'urgent' for the most urgent, and 'oldest' for the one that has
--                             been due for longest, whatever its priority.
---@param head_start  number   If too few are overdue, take those that will be within so many seconds.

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
  local due, moved = due_between(0, now + CALLBACK_SECONDS, MOST_MOVED), {}
  for i = 1, #due, 2 do
    local uid = due[i]
    local offset = OFFSETS[redis.pcall('HGET', keys.run(uid), 'priority')] or OFFSETS.normal
    if tonumber(due[i + 1]) <= now or (last and offset + BAND_SECONDS <= tonumber(last)) then
      moved[#moved + 1], moved[#moved + 2] = due[i + 1] + offset, uid
    end
  end
  call_with('ZADD', keys.due(), moved)
end

-- The first runs of each band, the most urgent band first. The last has those that only the head start makes overdue.
local function first_of_bands()
  local bands = {}
  for _, offset in ipairs({OFFSETS.high, OFFSETS.normal, OFFSETS.low, 0}) do
    local last = offset < 0 and offset + BAND_SECONDS - 1 or now + head_start
    bands[#bands + 1] = {offset = offset, runs = due_between(offset, last, #turns), at = 1}
  end
  return bands
end

local function band_for(turn, bands)
  local found, earliest = nil, math.huge
  for _, band in ipairs(bands) do
    local score = band.runs[band.at + 1]
    if score and turn == 'urgent' then return band end
    if score and score - band.offset < earliest then found, earliest = band, score - band.offset end
  end
  return found
end

move_into_bands()
local bands, taken, postponed, later = first_of_bands(), {}, {}, seconds(now + ADVANCE_SECONDS)
for _, turn in ipairs(turns) do
  local band = band_for(turn, bands)
  if not band then break end
  local uid, score = band.runs[band.at], band.runs[band.at + 1]
  band.at, taken[#taken + 1] = band.at + 2, {uid, score}
  postponed[#postponed + 1] = later
  postponed[#postponed + 1] = uid
end
call_with('ZADD', keys.due(), postponed)
return taken
