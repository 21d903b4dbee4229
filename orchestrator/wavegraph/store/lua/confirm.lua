#!lua flags=allow-oom
-- uses sending
-- Confirms a portion of a long batch of messages, and tells the sweep whether to wait for the rest.
---@param sent        json     The messages to confirm.
---@param first_stamp string   Of the batch.
---@param has_more    boolean  The coordinator has yet to send the rest of the batch.

-- If the coordinator confirms nothing more for this long, it may have died, and the sweep sends the rest.
local SENDING_SECONDS = 2

confirm(sent)
if has_more then
  redis.call('ZADD', keys.sending(), now + SENDING_SECONDS, first_stamp)
else
  redis.call('ZREM', keys.sending(), first_stamp)
end
