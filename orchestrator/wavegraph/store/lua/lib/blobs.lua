-- Who refers to each blob. A holder is "KIND NAME", such as "run UID" or "series NAME". See store/blobs.py.
-- Hold a blob in the very script that stores the reference, so that no crash or failover keeps one without the other.

-- The holder refers to these blobs too. With `until_time`, it lets go of all its blobs then, as an expiring key does.
local function hold_blobs(holder, ids, until_time)
  for _, id in ipairs(ids) do
    if redis.call('SADD', keys.held_blobs(holder), id) == 1 and redis.call('HINCRBY', keys.blob_holders(), id, 1) == 1 then
      redis.call('ZADD', keys.blobs_due(), now, id) -- The collector makes sure that this cluster has a claim on it.
    end
  end
  if until_time and ids[1] then redis.call('ZADD', keys.expiring_holders(), until_time, holder) end
end

-- The run's field `blobs` says that it is a holder.
local function hold_blobs_for_run(uid, ids)
  if not ids[1] then return end
  hold_blobs('run ' .. uid, ids)
  redis.call('HSET', keys.run(uid), 'blobs', 1)
end

local function blobs_of(holder) return redis.call('SMEMBERS', keys.held_blobs(holder)) end

-- The holder refers to no blob any more, and its name is free at once. It may have had very many, so they pass to a
-- holder that has expired, which take_blobs.lua empties in batches.
local function release_blobs(holder)
  if redis.call('EXISTS', keys.held_blobs(holder)) == 0 then return end
  redis.call('ZREM', keys.expiring_holders(), holder)
  local expired = 'released ' .. seconds(now) .. ' ' .. holder
  while redis.call('RENAMENX', keys.held_blobs(holder), keys.held_blobs(expired)) == 0 do expired = expired .. '+' end
  redis.call('ZADD', keys.expiring_holders(), now, expired)
end

-- The holder refers to these blobs and no others.
local function replace_blobs(holder, ids, until_time)
  release_blobs(holder)
  hold_blobs(holder, ids, until_time)
end
