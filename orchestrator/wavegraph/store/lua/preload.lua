#!lua
-- uses encryption
-- Stores rows and values of a run that is about to be submitted, such as a fork with a long past.
-- They expire unless submit.lua accepts the run.
---@param uid    string
---@param fields pairs
---@param values pairs
---@param plain_client string?

local KEEP_SECONDS = 3600

require_cluster_key(plain_client)
if redis.call('HEXISTS', keys.run(uid), 'id') == 1 then return end -- A child's start may be repeated, with one uid.
call_with('HSET', keys.run(uid), fields)
call_with('HSET', keys.values(uid), values)
redis.call('EXPIRE', keys.run(uid), KEEP_SECONDS)
redis.call('EXPIRE', keys.values(uid), KEEP_SECONDS)
