#!lua flags=allow-oom
-- uses runs
-- uses sending
-- Reads a run for a coordinator. Returns its format, features and revision, the time, its new facts, whether a part of
-- a commit comes next, its whole hash if that is small and the caller lacks it, and how long ago a coordinator first
-- began this step.
-- If there is nothing to do, it returns nothing, and the run is no longer due.
---@param uid            string
---@param known_revision string?  The revision of the record that the caller has in memory.
---@param most_facts     number
---@param most_rows      number
---@param sent           json     The messages to confirm, of any run.

local FACTS_IN_A_PAGE = 50
local MOST_BYTES = 2e6

local function first_facts()
  local facts, bytes = {}, 0
  repeat
    local page = redis.call('LRANGE', keys.inbox(uid), #facts, math.min(#facts + FACTS_IN_A_PAGE, most_facts) - 1)
    for _, fact in ipairs(page) do
      facts[#facts + 1] = fact
      bytes = bytes + #fact
    end
  until #page < FACTS_IN_A_PAGE or #facts == most_facts or bytes > MOST_BYTES
  return facts
end

confirm(sent)
local format, features, revision, fault, stepping, held_until =
  unpack(redis.call('HMGET', keys.run(uid), 'format', 'features', 'revision', 'fault', 'stepping', 'held_until'))
if now < (tonumber(held_until) or 0) then return false end -- It stays due. See hold.lua.
local facts = first_facts()
if not revision or fault or #facts == 0 then
  redis.call('ZREM', keys.due(), uid)
  return false
end

-- The note names its revision, so a commit of any release voids it. See coordinator/supervisor.py.
local noted_revision, begun = split(stepping or '')
begun = noted_revision == revision and tonumber(begun)
if not begun and not needs_newer_release(uid) then
  redis.call('HSET', keys.run(uid), 'stepping', revision .. ' ' .. seconds(now))
end

local has_part = redis.call('HEXISTS', keys.parts(uid), revision)
local send_rows = has_part == 0 and revision ~= known_revision and redis.call('HLEN', keys.run(uid)) <= most_rows
local rows = send_rows and redis.call('HGETALL', keys.run(uid))
return {format, features, revision, seconds(now), facts, has_part, rows, seconds(now - (begun or now))}
