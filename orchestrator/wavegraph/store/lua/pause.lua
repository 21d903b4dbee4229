#!lua flags=allow-oom
-- uses audit
-- Pauses a graph, unless it is paused already. Returns the pause as it is stored, and the size of the backlog.
-- A replay does not pause the graph again if someone has resumed it meanwhile.
---@param graph string
---@param entry string  For the audit log. The pause keeps it too, since it says who and why.

local pause = member(seconds(now), entry)
if not is_audited('pause', entry) and redis.call('HSETNX', keys.paused(), graph, pause) == 1 then
  redis.call('SREM', keys.resuming(), graph)
  audit('pause', entry)
end
return {redis.call('HGET', keys.paused(), graph) or pause, redis.call('ZCARD', keys.backlog(graph))}
