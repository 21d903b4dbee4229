-- Shared limits. A stay is one use of a quota, by a ticket or by one call of its node, and is in one of three places:
--
--   parked ──there is room──▶ called ──claim──▶ inside
--
-- Room is kept for the called, but not for long: their queue may have lost its workers. Whoever comes too late for it
-- is parked again with the same turn. A start is counted when it happens, so no delay can bunch starts up.

local TICKET = '-' -- the call that stands for the ticket itself
local CALLED_SECONDS = 2

local function limit_key(part, quota_key) return prefix .. 'limit:' .. part .. ':' .. quota_key end
local function stays_key(uid, ticket) return run_key(uid, 'stays:' .. ticket) end
local function stay_of(uid, ticket, call) return uid .. ' ' .. ticket .. ' ' .. call end
local function look_at(quota_key, time) redis.call('ZADD', prefix .. 'limits', 'LT', time, quota_key) end

local function is_quota(quota)
  return type(quota) == 'table' and type(quota.key) == 'string' and type(quota.concurrent) == 'number'
    and type(quota.starts) == 'number' and type(quota.period) == 'number'
end

local function get_quota(uid, ticket, call)
  local quota = decode(redis.call('HGET', stays_key(uid, ticket), call))
  return is_quota(quota) and quota or nil
end

local function forget_past(quota_key)
  redis.call('ZREMRANGEBYSCORE', limit_key('window', quota_key), '-inf', now)
  redis.call('ZREMRANGEBYSCORE', limit_key('called', quota_key), '-inf', now)
end

local function room(quota)
  local free = math.huge
  if quota.concurrent > 0 then free = quota.concurrent - redis.call('SCARD', limit_key('inside', quota.key)) end
  if quota.starts > 0 then free = math.min(free, quota.starts - redis.call('ZCARD', limit_key('window', quota.key))) end
  return free - redis.call('ZCARD', limit_key('called', quota.key))
end

-- Returns whether the stay is inside. If not, it is parked. `goes_first` is for work that has had its turn before.
local function enter(uid, ticket, call, quota, goes_first)
  local stay, parked = stay_of(uid, ticket, call), limit_key('parked', quota.key)
  if redis.call('SISMEMBER', limit_key('inside', quota.key), stay) == 1 then return true end
  local saved = get_quota(uid, ticket, call)
  local turn = saved and saved.turn or redis.call('INCR', prefix .. 'turns')
  if not saved then
    quota.turn = turn
    redis.call('HSET', stays_key(uid, ticket), call, cjson.encode(quota))
  end

  forget_past(quota.key)
  local was_called = redis.call('ZREM', limit_key('called', quota.key), stay) == 1
  redis.call('ZADD', parked, goes_first and 0 or turn, stay)
  if room(quota) <= (was_called and 0 or redis.call('ZRANK', parked, stay)) then
    look_at(quota.key, now)
    return false
  end
  redis.call('ZREM', parked, stay)
  redis.call('SADD', limit_key('inside', quota.key), stay)
  if quota.starts > 0 then
    redis.call('ZADD', limit_key('window', quota.key), now + quota.period, uid .. ' ' .. turn)
    look_at(quota.key, now + quota.period)
  end
  return true
end

-- Returns whether it was inside.
local function leave(uid, ticket, call)
  local quota, stay = get_quota(uid, ticket, call), stay_of(uid, ticket, call)
  redis.call('HDEL', stays_key(uid, ticket), call)
  if not quota then return false end
  redis.call('ZREM', limit_key('parked', quota.key), stay)
  redis.call('ZREM', limit_key('called', quota.key), stay)
  if redis.call('EXISTS', limit_key('parked', quota.key)) == 1 then look_at(quota.key, now) end
  return redis.call('SREM', limit_key('inside', quota.key), stay) == 1
end

local function leave_all(uid, ticket)
  local was_inside = false
  for _, call in ipairs(redis.call('HKEYS', stays_key(uid, ticket))) do
    was_inside = leave(uid, ticket, call) or was_inside
  end
  return was_inside
end

-- Calls from the head of the line while there is room, at most `most`, and gives each ticket among them to `send`.
local function call_parked(quota_key, most, send)
  local parked, called = limit_key('parked', quota_key), limit_key('called', quota_key)
  redis.call('ZREM', prefix .. 'limits', quota_key)
  forget_past(quota_key)
  local heads = redis.call('ZRANGE', parked, 0, most - 1)
  for index, stay in ipairs(heads) do
    local uid, ticket, call = string.match(stay, '^(%S+) (%S+) (%S+)$')
    local _, quota = pcall(get_quota, uid, ticket, call)
    if is_quota(quota) and room(quota) <= 0 then break end
    redis.call('ZREM', parked, stay)
    redis.call('ZADD', called, now + CALLED_SECONDS, stay)
    if call == TICKET then send(uid, ticket) end
    if index == most then look_at(quota_key, now) end
  end

  -- Time alone makes room at these moments. With nobody parked, one last look clears the window away.
  local edge = redis.call('EXISTS', parked) == 1 and 0 or -1
  for _, key in ipairs({called, limit_key('window', quota_key)}) do
    local time = redis.call('ZRANGE', key, edge, edge, 'WITHSCORES')[2]
    if time then look_at(quota_key, time) end
  end
end
