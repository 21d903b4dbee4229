#!lua flags=allow-oom
-- Empties some expired holders, and then takes the blobs that the collector has to look at.
-- Returns whether more work is due, and {id, claim, is_held} for each blob.
---@param grace         number  For how many seconds a blob outlives its last holder.
---@param seconds_alone number  For how long other collectors leave these blobs to the caller.
---@param most          number
---@param new_claim     string  Random.

local MOST_RELEASES = 1000

local releases = 0
while releases < MOST_RELEASES do
  local holder = redis.call('ZRANGE', keys.expiring_holders(), '-inf', now, 'BYSCORE', 'LIMIT', 0, 1)[1]
  if not holder then break end
  local ids = redis.call('SPOP', keys.held_blobs(holder), MOST_RELEASES - releases)
  for _, id in ipairs(ids) do
    if redis.call('HINCRBY', keys.blob_holders(), id, -1) <= 0 then
      redis.call('HDEL', keys.blob_holders(), id)
      redis.call('ZADD', keys.blobs_due(), now + grace, id)
    end
  end
  if redis.call('EXISTS', keys.held_blobs(holder)) == 0 then redis.call('ZREM', keys.expiring_holders(), holder) end
  releases = releases + #ids + 1
end

local due, taken = redis.call('ZRANGE', keys.blobs_due(), '-inf', now, 'BYSCORE', 'LIMIT', 0, most), {}
for _, id in ipairs(due) do
  local claim, is_held = redis.call('HGET', keys.blob_claims(), id), redis.call('HEXISTS', keys.blob_holders(), id)
  -- A claim with a '?' may be missing from the store: a collector has begun to write or to delete it.
  local is_sure = claim and string.sub(claim, 1, 1) ~= '?'
  if (is_held == 1 and is_sure) or (is_held == 0 and not claim) then
    redis.call('ZREM', keys.blobs_due(), id)
  else
    claim = string.match(claim or new_claim, '%w+')
    redis.call('HSET', keys.blob_claims(), id, '?' .. claim)
    redis.call('ZADD', keys.blobs_due(), now + seconds_alone, id)
    taken[#taken + 1] = {id, claim, is_held}
  end
end
return {(#due == most or releases >= MOST_RELEASES) and 1 or 0, taken}
