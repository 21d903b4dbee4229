#!lua flags=allow-oom
-- Returns the outbox's entries that have been due for longest, each as its number, topic and text. They are postponed,
-- so that other coordinators leave them alone for a moment. Only an acknowledgement removes them.
---@param most              number
---@param redeliver_seconds number

local entries = {}
for _, entry in ipairs(redis.call('ZRANGE', keys.outbox(), '-inf', now, 'BYSCORE', 'LIMIT', 0, most)) do
  local number, topic, text = string.match(entry, '^(%d+) (%S+) (.*)$')
  if number then
    redis.call('ZADD', keys.outbox(), now + redeliver_seconds, entry)
    entries[#entries + 1] = {number, topic, text}
  else
    redis.call('ZREM', keys.outbox(), entry) -- No release writes such an entry.
  end
end
return entries
