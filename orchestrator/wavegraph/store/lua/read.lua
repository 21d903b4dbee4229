#!lua flags=allow-oom
-- uses runs
-- uses sending
-- Reads a run for a coordinator. Returns its format, features and revision, the time, its new facts, whether a part of
-- a commit comes next, its whole hash if that is small and the caller lacks it, and how long ago a coordinator first
-- began this step.
-- If there is nothing to do, it returns nothing, and the run is no longer due.
-- If the calls before it have read as much as one script may, it returns 'later', and has not looked at the run.
---@param uid            string
---@param known_revision string?  The revision of the record that the caller has in memory.
---@param most_facts     number
---@param most_rows      number
---@param sent           json     The messages to confirm, of any run.

local FACTS_IN_A_PAGE = 50
local entries_left, bytes_left = 2000, 2e6

local function spend(texts)
  entries_left = entries_left - #texts
  for _, text in ipairs(texts) do bytes_left = bytes_left - #text end
  return texts
end

local function first_facts(uid, most)
  local facts = {}
  repeat
    local page = spend(redis.call('LRANGE', keys.inbox(uid), #facts, math.min(#facts + FACTS_IN_A_PAGE, most) - 1))
    for _, fact in ipairs(page) do facts[#facts + 1] = fact end
  until #page < FACTS_IN_A_PAGE or #facts == most or bytes_left < 0
  return facts
end

-- batched
confirm(sent)
if entries_left <= 0 or bytes_left < 0 then return 'later' end
local run = keys.run(uid)
local format, features, revision, fault, stepping, held_until =
  unpack(redis.call('HMGET', run, 'format', 'features', 'revision', 'fault', 'stepping', 'held_until'))
if now < (tonumber(held_until) or 0) then return false end -- It stays due. See hold.lua.
local facts = first_facts(uid, most_facts)
if not revision or fault or #facts == 0 then
  redis.call('ZREM', keys.due(), uid)
  return false
end

-- The note names its revision, so a commit of any release voids it. See coordinator/supervisor.py.
local noted_revision, begun = split(stepping or '')
begun = noted_revision == revision and tonumber(begun)
if not begun and not is_newer(format, features) then redis.call('HSET', run, 'stepping', member(revision, NOW)) end

local has_part = features and redis.call('HEXISTS', keys.parts(uid), revision) or 0
local send_rows = has_part == 0 and revision ~= known_revision and redis.call('HLEN', run) <= most_rows
local rows = send_rows and spend(redis.call('HGETALL', run))
return {format, features, revision, NOW, facts, has_part, rows, begun and seconds(now - begun) or 0}
