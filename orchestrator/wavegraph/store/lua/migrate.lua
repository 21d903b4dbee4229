#!lua flags=allow-oom
-- uses runs
-- Records whether a run is to move to another version. Returns the fact's number if one was added.
-- The status stays as it is. A replay may add the fact twice, and the engine ignores the second.
---@param uid              string
---@param source           string   The version that the run must still be on.
---@param target           string?  The target version from orphaned.lua. A move that a person requested has none.
---@param checked_revision string?  The revision that was checked against `target`.
---@param fact             string?  Without one, the run is only marked as checked.

local status, version, revision = unpack(redis.pcall('HMGET', keys.run(uid), 'status', 'version', 'revision'))
local is_on_source = status and not ENDED[status] and version == source
if target then
  local served = tonumber(redis.call('ZSCORE', keys.served(), source) or 0)
  if redis.call('HGET', keys.target_versions(), source) ~= target or served > now then return false end
  if is_on_source and checked_revision and revision ~= checked_revision then return false end -- It stays unchecked.
  if redis.call('SREM', keys.unchecked(source), uid) == 0 then return false end
end
if not fact or not is_on_source then return false end
wake(uid)
return add_fact(uid, fact)
