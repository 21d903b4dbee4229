#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses archive
-- Makes sure that an archived run holds its blobs, which it does unless Redis has been emptied.
---@param uid    string
---@param claims pairs   This cluster's claim on each blob, or ''. Without it, the blob could never be deleted.

if redis.call('ZSCORE', keys.unsettled(), uid) then return end
local ids = {}
for i = 1, #claims, 2 do
  ids[#ids + 1] = claims[i]
  if claims[i + 1] ~= '' then redis.call('HSETNX', keys.blob_claims(), claims[i], '?' .. claims[i + 1]) end
end
hold_blobs('run ' .. uid, ids)
if redis.call('HGET', keys.archive(), 'remembered') ~= 'all' then hold_blobs(FORGOTTEN_RUNS, ids) end
