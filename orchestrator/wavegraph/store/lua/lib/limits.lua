-- Shared limits. A task requests a permit of a quota, for the whole task or for one call that its node makes. A request
-- is named "UID TASK_ID CALL", and moves through three sets:
--
--   waiting ──a permit is free──▶ reserved ──claim──▶ acquired
--
-- A rate counts a start when the permit is acquired, not when it is reserved, so delays cannot bunch starts together.

-- A woken task has a permit reserved for this long, since its queue's workers may be busy. If no worker claims it
-- by then, the next task gets the permit, and the late one waits again at its old position.
local RESERVED_SECONDS = 2

local function request_name(uid, task_id, call) return uid .. ' ' .. task_id .. ' ' .. call end

-- Has the sweep look at the quota no later than `time`.
local function check_quota_at(quota_key, time) redis.call('ZADD', keys.limits(), 'LT', time, quota_key) end

local function is_quota(quota)
  return type(quota) == 'table' and type(quota.key) == 'string' and type(quota.concurrent) == 'number'
    and type(quota.starts) == 'number' and type(quota.period) == 'number'
end

local function requested_quota(uid, task_id, call)
  local quota = decode(redis.call('HGET', keys.permits(uid, task_id), call))
  return is_quota(quota) and quota or nil
end

local function remove_expired(quota_key)
  redis.call('ZREMRANGEBYSCORE', keys.limit_window(quota_key), '-inf', now)
  redis.call('ZREMRANGEBYSCORE', keys.limit_reserved(quota_key), '-inf', now)
end

local function free_permits(quota)
  -- The tasks that wait for an entry of the cache may all go on once it is stored. See cached_tasks.lua.
  if quota.entry and redis.call('EXISTS', keys.cache_entry(quota.entry)) == 1 then return math.huge end
  local free = math.huge
  if quota.concurrent > 0 then free = quota.concurrent - redis.call('SCARD', keys.limit_acquired(quota.key)) end
  if quota.starts > 0 then free = math.min(free, quota.starts - redis.call('ZCARD', keys.limit_window(quota.key))) end
  return free - redis.call('ZCARD', keys.limit_reserved(quota.key))
end

-- Returns whether the request has its permit. If not, it is waiting. `goes_first` is for a task that is run again after
-- it lost its worker.
local function acquire(uid, task_id, call, quota, goes_first)
  local request, waiting = request_name(uid, task_id, call), keys.limit_waiting(quota.key)
  if redis.call('SISMEMBER', keys.limit_acquired(quota.key), request) == 1 then return true end
  local saved = requested_quota(uid, task_id, call)
  local position = saved and saved.turn or redis.call('INCR', keys.permit_counter())
  if not saved then
    quota.turn = position
    redis.call('HSET', keys.permits(uid, task_id), call, cjson.encode(quota))
  end

  remove_expired(quota.key)
  local was_reserved = redis.call('ZREM', keys.limit_reserved(quota.key), request) == 1
  redis.call('ZADD', waiting, goes_first and 0 or position, request)
  if free_permits(quota) <= (was_reserved and 0 or redis.call('ZRANK', waiting, request)) then
    check_quota_at(quota.key, now)
    return false
  end
  redis.call('ZREM', waiting, request)
  redis.call('SADD', keys.limit_acquired(quota.key), request)
  if quota.starts > 0 then
    redis.call('ZADD', keys.limit_window(quota.key), now + quota.period, member(uid, position))
    check_quota_at(quota.key, now + quota.period)
  end
  return true
end

-- Whether a permit was reserved for the request, and the reservation ran out.
local function missed_reservation(uid, task_id, call, quota)
  local request = request_name(uid, task_id, call)
  return requested_quota(uid, task_id, call) and not redis.call('ZSCORE', keys.limit_waiting(quota.key), request)
    and tonumber(redis.call('ZSCORE', keys.limit_reserved(quota.key), request) or 0) <= now
end

-- Releases a permit, or withdraws the request for it. Returns whether the permit had been acquired.
local function release(uid, task_id, call)
  local quota, request = requested_quota(uid, task_id, call), request_name(uid, task_id, call)
  redis.call('HDEL', keys.permits(uid, task_id), call)
  if not quota then return false end
  redis.call('ZREM', keys.limit_waiting(quota.key), request)
  redis.call('ZREM', keys.limit_reserved(quota.key), request)
  if redis.call('EXISTS', keys.limit_waiting(quota.key)) == 1 then check_quota_at(quota.key, now) end
  return redis.call('SREM', keys.limit_acquired(quota.key), request) == 1
end

local function release_all(uid, task_id)
  local had_permit = false
  for _, call in ipairs(redis.call('HKEYS', keys.permits(uid, task_id))) do
    had_permit = release(uid, task_id, call) or had_permit
  end
  return had_permit
end

-- Reserves the free permits for the oldest requests, `most` of them at most. Calls `send` for each whole task among
-- them, which returns whether a worker can claim the task. A call inside a node is notified instead.
-- Returns how many requests it handled.
local function reserve_for_waiting(quota_key, most, send)
  local waiting, reserved, handled = keys.limit_waiting(quota_key), keys.limit_reserved(quota_key), 0
  redis.call('ZREM', keys.limits(), quota_key)
  remove_expired(quota_key)
  for index, request in ipairs(redis.call('ZRANGE', waiting, 0, most - 1)) do
    local uid, task_id, call = string.match(request, '^(%S+) (%S+) (%S+)$')
    local _, quota = pcall(requested_quota, uid, task_id, call)
    if is_quota(quota) and free_permits(quota) <= 0 then break end
    handled = index
    redis.call('ZREM', waiting, request)
    if call ~= WHOLE_TASK or send(uid, task_id) then redis.call('ZADD', reserved, now + RESERVED_SECONDS, request) end
    if call and call ~= WHOLE_TASK then redis.pcall('PUBLISH', keys.permit_channel(call), '') end
    if index == most then check_quota_at(quota_key, now) end
  end

  -- A permit also comes free when the first reservation or counted start expires. If nobody waits, one check after the
  -- last has expired is enough to delete the keys.
  local which = redis.call('EXISTS', waiting) == 1 and 0 or -1
  for _, key in ipairs({reserved, keys.limit_window(quota_key)}) do
    local time = redis.call('ZRANGE', key, which, which, 'WITHSCORES')[2]
    if time then check_quota_at(quota_key, time) end
  end
  return handled
end
