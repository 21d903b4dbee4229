#!lua flags=allow-oom
-- uses limits
-- uses tickets
-- Takes: lease seconds, how long a message may be missing before it counts as lost, the most to do of each kind.
-- Turns lapsed leases and due timers into facts. Returns the runs to advance, the messages to send again, those of
-- tickets for which a limit has room, and the most seconds until it should be called next.

local lease, patience, most = tonumber(take()), tonumber(take()), tonumber(take())
local BUSY_SECONDS, IDLE_SECONDS, ADVANCE_SECONDS = 0.025, math.min(1, lease / 4), 1
local state = prefix .. 'sweep'

local function overdue(name) return redis.call('ZRANGE', prefix .. name, '-inf', now, 'BYSCORE', 'LIMIT', 0, most) end

-- Takes each "uid name" out of the sorted set first, so that one that cannot be dealt with does not come up again.
local function drain(key, members, act)
  for _, each in ipairs(members) do
    redis.call('ZREM', key, each)
    local uid, name = split(each)
    if uid then guarded(uid, function() act(uid, name) end) end
  end
end

-- After a gap nobody knows whether workers could reach Redis, so they get one more period to renew.
local tick, spared_until, checked = unpack(redis.call('HMGET', state, 'tick', 'spared_until', 'checked'))
if now - tonumber(tick or 0) > lease / 2 then spared_until = seconds(now + lease) end
redis.call('HSET', state, 'tick', seconds(now), 'spared_until', spared_until or 0)
if now >= tonumber(spared_until or 0) then
  drain(prefix .. 'leases', overdue('leases'), function(uid, ticket)
    local hold = get_hold(uid, ticket)
    if hold then lapse(uid, ticket, hold, false) end
  end)
end

drain(prefix .. 'timers', overdue('timers'), function(uid, timer)
  delist('timers', uid, timer)
  if redis.call('EXISTS', run_key(uid)) == 0 then return end
  local question = string.match(timer, '^question/(.*)$')
  if not question or delist('questions', uid, question) then
    add_fact(uid, cjson.encode({type = 'woke', timer = timer}))
    redis.call('ZADD', prefix .. 'due', now, uid)
  end
end)

-- These have been through their queue once, so they go ahead of everything but recovery.
local admitted = {}
for _, quota_key in ipairs(overdue('limits')) do
  call_parked(quota_key, most, function(uid, ticket)
    guarded(uid, function() send_if(admitted, 'parked', uid, ticket, 1) end)
  end)
end

-- Every message stamped before this has left the line. A damaged one at its head tells nothing.
local function horizon_of(line)
  local head = redis.call('LINDEX', line_key(line), -1)
  if not head then return now end
  local ok, stamp = pcall(function() return tonumber(cjson.decode(head).headers.stamp) end)
  return ok and stamp or 0
end

-- A ticket is lost if it was behind the horizon at the last check already, and is still unclaimed.
local resends = {}
if now - tonumber(checked or 0) >= patience then
  redis.call('HSET', state, 'checked', seconds(now))
  for _, line in ipairs(redis.call('SMEMBERS', prefix .. 'lines')) do
    local sent = prefix .. 'sent:' .. line
    local horizon = redis.call('HGET', prefix .. 'horizons', line) or 0
    local lost = redis.call('ZRANGE', sent, '-inf', '(' .. horizon, 'BYSCORE', 'LIMIT', 0, 10 * most)
    drain(sent, lost, function(uid, ticket) send_if(resends, 'sent', uid, ticket, 0) end)
    if redis.call('EXISTS', sent) == 1 then
      redis.call('HSET', prefix .. 'horizons', line, seconds(horizon_of(line)))
    else
      redis.call('HDEL', prefix .. 'horizons', line)
      redis.call('SREM', prefix .. 'lines', line)
    end
  end
end

-- Put off, so that other coordinators leave these alone for a moment. They stay due until a commit says otherwise.
local runs = overdue('due')
for _, uid in ipairs(runs) do redis.call('ZADD', prefix .. 'due', now + ADVANCE_SECONDS, uid) end

local pause = redis.call('EXISTS', prefix .. 'leases', prefix .. 'due', prefix .. 'lines') > 0 and BUSY_SECONDS
  or IDLE_SECONDS
for _, name in ipairs({'timers', 'limits'}) do
  local time = redis.call('ZRANGE', prefix .. name, 0, 0, 'WITHSCORES')[2]
  if time then pause = math.min(pause, math.max(time - now, 0)) end
end
return {runs, resends, admitted, seconds(#runs == most and 0 or pause)}
