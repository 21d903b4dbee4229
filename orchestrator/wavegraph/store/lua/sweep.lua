#!lua flags=allow-oom
-- uses tickets
-- Takes: lease seconds, how long a message may be missing before it counts as lost, the most to do of each kind.
-- Turns lapsed leases and due timers into facts. Returns the runs to advance, the messages to send again, and the
-- seconds until it should be called next.

local lease, patience, most = tonumber(take()), tonumber(take()), tonumber(take())
local BUSY_SECONDS, IDLE_SECONDS, ADVANCE_SECONDS = 0.025, math.min(0.25, lease / 4), 1
local state = prefix .. 'sweep'

local function overdue(name) return redis.call('ZRANGE', prefix .. name, '-inf', now, 'BYSCORE', 'LIMIT', 0, most) end
local function split(text) return string.match(text, '^(%S+) (.*)$') end

-- After a gap nobody knows whether workers could reach Redis, so they get one more period to renew.
local tick, spared_until, checked = unpack(redis.call('HMGET', state, 'tick', 'spared_until', 'checked'))
if now - tonumber(tick or 0) > lease / 2 then spared_until = seconds(now + lease) end
redis.call('HSET', state, 'tick', seconds(now), 'spared_until', spared_until or 0)
if now >= tonumber(spared_until or 0) then
  for _, each in ipairs(overdue('leases')) do
    local uid, ticket = split(each)
    lapse(uid, ticket, get_hold(uid, ticket) or {}, false)
  end
end

for _, each in ipairs(overdue('timers')) do
  local uid, timer = split(each)
  redis.call('ZREM', prefix .. 'timers', each)
  local question = string.match(timer, '^question/(.*)$')
  if not question or close_question(uid, question) then
    add_fact(uid, cjson.encode({type = 'woke', timer = timer}))
    redis.call('ZADD', prefix .. 'due', now, uid)
  end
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
    for _, each in ipairs(redis.call('ZRANGE', sent, '-inf', '(' .. horizon, 'BYSCORE', 'LIMIT', 0, 10 * most)) do
      local uid, ticket = split(each)
      local hold = get_hold(uid, ticket)
      redis.call('ZREM', sent, each)
      if hold then resends[#resends + 1] = join_line(uid, ticket, hold, 0) end
    end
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
local next_timer = redis.call('ZRANGE', prefix .. 'timers', 0, 0, 'WITHSCORES')[2]
if next_timer then pause = math.min(pause, math.max(next_timer - now, 0)) end
return {runs, resends, seconds(#runs == most and 0 or pause)}
