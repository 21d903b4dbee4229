#!lua
-- uses runs
-- uses archive
-- Stores some of the items of one key of a run that is being restored. They expire unless archive_restore.lua follows.
---@param uid     string
---@param key     string
---@param command string  HSET, SADD, ZADD or RPUSH.
---@param offset  number  How many items the earlier calls have stored.
---@param words   list

local KEEP_SECONDS = 3600

if is_in_redis(uid) then return end
if command == 'RPUSH' then
  if redis.call('LLEN', key) < offset then return end -- Some have been lost, which archive_restore.lua finds.
  if offset == 0 then redis.call('UNLINK', key) else redis.call('LTRIM', key, 0, offset - 1) end
end
call_with(command, key, words)
redis.call('EXPIRE', key, KEEP_SECONDS)
