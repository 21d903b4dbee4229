#!lua flags=no-writes
-- uses runs
-- uses archive
-- Returns where each run is to be looked for: 'redis', 'archive', or 'nowhere' if it has been deleted and the archive
-- may still have a row.
---@param uids list

local places = {}
for i, uid in ipairs(uids) do
  places[i] = is_in_redis(uid) and 'redis' or redis.call('ZSCORE', keys.unsettled(), uid) and 'nowhere' or 'archive'
end
return places
