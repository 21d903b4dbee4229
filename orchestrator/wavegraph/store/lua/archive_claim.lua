#!lua flags=allow-oom
-- uses runs
-- uses archive
-- Claims runs whose rows in the archive are to be written or removed. Each is unsettled from now on.
-- Returns the time; the claim; whether more are due; {uid, stamp, status, number, has children} for the runs to write;
-- and the uids whose rows are to be removed.
---@param after         number  For how many seconds a run stays in Redis after it has ended.
---@param claim_seconds number  For how long other coordinators leave these runs to the caller.
---@param most          number

local claim, to_write, to_remove = seconds(now + claim_seconds), {}, {}

local function take(uid)
  local run, stamp = fit_for_archive(uid)
  if not run or tonumber(run.changed) > now - after then return false end
  to_write[#to_write + 1] = {uid, stamp, run.status, run.number, redis.call('EXISTS', keys.children(uid))}
  return redis.call('ZADD', keys.unsettled(), claim, uid)
end

local overdue = redis.call('ZRANGE', keys.unsettled(), '-inf', seconds(now), 'BYSCORE', 'LIMIT', 0, most)
for _, uid in ipairs(overdue) do
  if not take(uid) then
    redis.call('ZADD', keys.unsettled(), claim, uid)
    to_remove[#to_remove + 1] = uid
  end
end

-- A score of 0 marks what a delete has left. A run that cannot go yet is looked at again a period later.
local ended = redis.call('ZRANGE', keys.ended(), '(0', seconds(now - after), 'BYSCORE', 'LIMIT', 0, most, 'WITHSCORES')
for i = 1, #ended, 2 do
  local uid = ended[i]
  redis.call('ZADD', keys.ended(), redis.call('EXISTS', keys.run(uid)) == 1 and now or 0, uid)
  if not redis.call('ZSCORE', keys.unsettled(), uid) then take(uid) end
end

-- Without the last condition, runs that cannot go would keep the caller busy if the period is very short.
local has_more = #overdue == most or (#ended == 2 * most and (#to_write > 0 or tonumber(ended[2]) < now - after - 1))
return {seconds(now), claim, has_more and 1 or 0, to_write, to_remove}
