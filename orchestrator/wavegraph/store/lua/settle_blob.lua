#!lua flags=allow-oom
-- Records that the collector has written or deleted this cluster's claim on a blob.
---@param id         string
---@param claim      string
---@param is_claimed boolean

local is_held = redis.call('HEXISTS', keys.blob_holders(), id) == 1
if is_claimed then
  -- If its last holder has gone meanwhile, take_blobs.lua has made it due again.
  if is_held and redis.call('HGET', keys.blob_claims(), id) == '?' .. claim then
    redis.call('HSET', keys.blob_claims(), id, claim)
    redis.call('ZREM', keys.blobs_due(), id)
  end
elseif is_held then -- It has got a holder meanwhile, so the claim is written again.
  redis.call('HSET', keys.blob_claims(), id, '?' .. claim)
  redis.call('ZADD', keys.blobs_due(), now, id)
else
  redis.call('HDEL', keys.blob_claims(), id)
  redis.call('ZREM', keys.blobs_due(), id)
end
