#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: uid, ticket, token, lease seconds, the name of one call of the running node, and its quota, or '' to leave.
-- Returns 1 if the call is inside. Otherwise it is in line for as long as the lease lasts. A replay counts no start.

local uid, ticket, token, lease, call, quota = take(), take(), take(), tonumber(take()), take(), take()

return guarded(uid, function()
  if quota == '' then
    leave(uid, ticket, call)
    return 0
  end
  local hold = get_hold(uid, ticket)
  if not is_good(hold, token) then return 0 end
  if hold.state ~= 'held' then extend_lease(uid, ticket, hold, lease) end -- or nothing would free the place
  return enter(uid, ticket, call, cjson.decode(quota)) and 1 or 0
end) or 0
