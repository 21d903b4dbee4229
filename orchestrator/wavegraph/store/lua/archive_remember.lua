#!lua
-- uses blobs
-- uses runs
-- uses archive
-- Gives archived runs their tombstones again, after Redis has lost them.
---@param runs   json     {uid, the fields of its hash} for each, newest first.
---@param before string?  The field `remembered` of the archive's hash, as the caller read it.
---@param after  string?  Its new value. It is not set if Redis has been emptied again meanwhile.

for _, each in ipairs(runs) do remember(each[1], each[2]) end
if before and redis.call('HGET', keys.archive(), 'remembered') == before then
  redis.call('HSET', keys.archive(), 'remembered', after)
  if after == 'all' then release_blobs(FORGOTTEN_RUNS) end
end
