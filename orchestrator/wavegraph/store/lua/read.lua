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

confirm(sent)
local format, features, revision, fault, stepping =
  unpack(redis.call('HMGET', keys.run(uid), 'format', 'features', 'revision', 'fault', 'stepping'))
local facts = redis.call('LRANGE', keys.inbox(uid), 0, most_facts - 1)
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
