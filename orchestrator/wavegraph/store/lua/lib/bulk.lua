-- Bulk actions. store/bulk.py describes their hash.

local function post_turn(id, number, delay)
  redis.call('HSET', keys.bulk_action(id), 'turn', number)
  post(BULK_TOPIC, BASE_FORMAT .. ' ' .. cjson.encode({{action_id = id, number = number}}), delay)
end

-- Returns whether it was still running.
local function end_action(id, status)
  if redis.call('HGET', keys.bulk_action(id), 'status') ~= 'running' then return false end
  redis.call('HSET', keys.bulk_action(id), 'status', status, 'ended', seconds(now))
  redis.pcall('PUBLISH', keys.bulk_channel(id), '')
  return true
end
