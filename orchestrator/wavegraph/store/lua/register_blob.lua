#!lua
-- uses encryption
-- Notes a blob before its first byte is stored, so that it is collected even if its writer dies.
---@param id    string
---@param claim string
---@param keep  number  For how many seconds it stays if nothing refers to it.
---@param plain_client string?

require_cluster_key(plain_client)
redis.call('HSET', keys.blob_claims(), id, claim)
redis.call('ZADD', keys.blobs_due(), now + keep, id)
