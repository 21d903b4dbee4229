#!lua flags=allow-oom
-- Notes the run that a bulk action is about to touch, and counts it against the rate.
-- Returns nothing if the action has ended, if the rate does not allow it yet, or if another coordinator has gone on.
---@param id       string
---@param after    number  The position from which the caller found this run.
---@param run      string  As "POSITION UID".
---@param interval number  The seconds from one run to the next.

-- Turns are some way apart, so a high rate is only reached if a turn may make up for this much time.
local CATCH_UP_SECONDS = 0.05

local status, position, claimed, next_at =
  unpack(redis.call('HMGET', keys.bulk_action(id), 'status', 'after', 'claimed', 'next_at'))
if status ~= 'running' or tonumber(position) ~= after then return false end
if claimed then return claimed == run end
if now < tonumber(next_at) then return false end
next_at = math.max(tonumber(next_at), now - CATCH_UP_SECONDS) + interval
redis.call('HSET', keys.bulk_action(id), 'claimed', run, 'next_at', seconds(next_at))
return 1
