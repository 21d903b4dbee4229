-- Keeps a client that was not given the cluster's key from storing plain text.

-- Each heartbeat of a process that encrypts says so. That holds for as long as the process is among the members, from
-- which only a later heartbeat removes it. So it outlasts a stop of the whole cluster, and nobody has to take it back.
local function note_encrypting(id, key_id)
  redis.call('SET', keys.encrypting(), member(key_id, id))
end

-- `plain_client` is what `Database.plain_client` gives. One that has the key is taking part in switching it on or off.
local function require_cluster_key(plain_client)
  local noted = plain_client and redis.call('GET', keys.encrypting())
  if not noted then return end
  local key_id, id = split(noted)
  if not string.find(plain_client, key_id, 1, true) and redis.call('HEXISTS', keys.members(), id) == 1 then
    error(redis.error_reply('NOKEY ' .. key_id))
  end
end
