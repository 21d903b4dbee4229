#!lua flags=allow-oom
-- uses runs
-- uses audit
-- Ends a graph's pause, and leaves its backlog to the sweep. Returns 1 if the graph was paused, also on a replay.
---@param graph string
---@param entry string  For the audit log.

local PAUSES_KEPT = 20

if is_audited('resume', entry) then return 1 end
local since = split(redis.call('HGET', keys.paused(), graph) or '')
if not since then return 0 end

redis.call('HDEL', keys.paused(), graph)
redis.call('LPUSH', keys.past_pauses(graph), member(since, seconds(now)))
redis.call('LTRIM', keys.past_pauses(graph), 0, PAUSES_KEPT - 1)
audit('resume', entry)
local first = redis.call('ZRANGE', keys.backlog(graph), 0, 0)[1]
if first then
  redis.call('SADD', keys.resuming(), graph)
  wake((split(first))) -- An idle coordinator sweeps soon after any message.
end
return 1
