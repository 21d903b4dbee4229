#!lua
-- uses runs
-- uses archive
-- Makes an archived run whose keys have been staged a run in Redis again, ended as it was. Its row no longer counts.
-- Returns 'restored', also if it is in Redis already; 'deleted'; 'taken' if another run has its id; or 'lost' if some
-- of what was staged is gone.
---@param uid           string
---@param run           json    The fields of its hash that are not rows.
---@param staged        json    {key, the command that gives its size, its size} for each key.
---@param topology      string? Of its version.
---@param grace_seconds number  For how long its row stays, for the readers that are on their way to it.

if is_in_redis(uid) then
  redis.call('ZADD', keys.unsettled(), 'XX', now + grace_seconds, uid) -- A coordinator may be about to take it out.
  return 'restored'
end
if redis.call('ZSCORE', keys.unsettled(), uid) then return 'deleted' end
if not staged[1] then return 'lost' end -- It was in Redis when the caller looked.
if (owner_of(run.id) or uid) ~= uid then return 'taken' end
for _, each in ipairs(staged) do
  if redis.call(each[2], each[1]) < each[3] then return 'lost' end
end

remember(uid, run)
remove_tombstone(uid, run)
redis.call('HSET', keys.ids(), run.id, uid)
for _, each in ipairs(staged) do redis.call('PERSIST', each[1]) end
for name, text in pairs(run) do redis.call('HSET', keys.run(uid), name, text) end
for _, index in ipairs(indexes_of(uid, run)) do redis.call('ZADD', index, run.number, uid) end
if run.series then redis.call('ZADD', keys.series_runs(run.series), run.number, uid) end
if topology then revive_version(run.graph, run.version, topology) end
redis.call('SADD', keys.version_runs(run.version), uid)
redis.call('ZADD', keys.ended(), now, uid)
redis.call('ZADD', keys.unsettled(), now + grace_seconds, uid)
return 'restored'
