#!lua flags=allow-oom
-- Has coordinators leave a run alone for a moment, so that its record can be read in pages at one revision.
---@param uid string

local HOLD_SECONDS = 1

if redis.call('EXISTS', keys.run(uid)) == 1 then
  redis.call('HSET', keys.run(uid), 'held_until', seconds(now + HOLD_SECONDS))
end
