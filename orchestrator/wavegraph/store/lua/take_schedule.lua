#!lua flags=allow-oom
-- Returns the schedule that has been due for longest. It is postponed, so that other coordinators leave it alone for a
-- moment, and so that it comes up again if this one dies.
---@param seconds_alone number

local schedule = redis.call('ZRANGE', keys.schedules_due(), '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
if not schedule then return false end
if redis.call('EXISTS', keys.schedule(schedule)) == 1 then
  redis.call('ZADD', keys.schedules_due(), now + seconds_alone, schedule)
else
  redis.call('ZREM', keys.schedules_due(), schedule) -- It was evicted.
end
return schedule
