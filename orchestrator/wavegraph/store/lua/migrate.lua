#!lua flags=allow-oom
-- Takes: uid, the run's version, the revision that was judged or '', the heir that it was judged against or '' for a
-- request, and the fact, or '' if the run stays. Returns how many facts the run has had with this one, or nothing.
-- The status stays as it is. A replay may add the fact twice, and the engine ignores the second.

local uid, source, judged, heir, fact = take(), take(), take(), take(), take()

local status, version, revision = unpack(redis.pcall('HMGET', run_key(uid), 'status', 'version', 'revision'))
local is_there = status and not ENDED[status] and version == source
if heir ~= '' then
  local served = tonumber(redis.call('ZSCORE', prefix .. 'served', source) or 0)
  if redis.call('HGET', prefix .. 'heirs', source) ~= heir or served > now then return false end
  if is_there and judged ~= '' and revision ~= judged then return false end -- it is still unjudged
  if redis.call('SREM', version_key(source, 'unjudged'), uid) == 0 then return false end
end
if fact == '' or not is_there then return false end
nudge(uid)
return add_fact(uid, fact)
