#!lua flags=allow-oom
-- uses runs
-- uses bulk
-- Posts a bulk action's next turn. Only the first call for a turn does, so a repeated message starts no second chain.
---@param id           string
---@param number       number   Of the turn that is over.
---@param rest_seconds number
---@param awaits_rate  boolean

local status, turn, next_at = unpack(redis.call('HMGET', keys.bulk_action(id), 'status', 'turn', 'next_at'))
if status == 'running' and tonumber(turn) == number then
  post_turn(id, number + 1, math.max(rest_seconds, awaits_rate and next_at - now or 0))
end
