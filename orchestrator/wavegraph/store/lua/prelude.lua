-- Put in front of every script. ARGV[1] is the key prefix; a script takes the other arguments in order.
-- docs/formats.md lists the keys. State is never parsed here, because cjson would change it.
-- A script does not roll back, so each checks everything before its first write.

local FORMAT = 1
local prefix = ARGV[1] .. ':'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- A chord's callback normally advances the run first. This is how long the sweep lets it try.
local CALLBACK_SECONDS = 0.02
local ENDED = {done = true, failed = true, stalled = true, cancelled = true}

local cursor = 1
local function take()
  cursor = cursor + 1
  return ARGV[cursor]
end

-- A list comes as its length and then its members.
local function take_list()
  local list = {}
  for i = 1, tonumber(take()) do list[i] = take() end
  return list
end

local function seconds(time) return string.format('%.6f', time) end
local function run_key(uid, part) return prefix .. 'run:' .. uid .. (part and ':' .. part or '') end
local function holdings_key(worker) return prefix .. 'holdings:' .. worker end

-- In portions, because unpack fails near 8,000 items.
local function call_with(command, key, list)
  for first = 1, #list, 1000 do
    redis.call(command, key, unpack(list, first, math.min(first + 999, #list)))
  end
end

-- The broker's list for one priority of one queue, as kombu names it.
local function line_key(line) return prefix .. 'queue:' .. line end
local function line_of(queue, level) return level == 0 and queue or queue .. '/' .. level end

-- Asks a coordinator to advance the run now. It looks to kombu like a chord's `Callback` (broker/chords.py).
local function nudge(uid)
  redis.call('LPUSH', line_key('coordinators'), string.format(
    '{"body":"[[%d,\\"%s\\"],{},{}]","content-type":"application/json","content-encoding":"utf-8","headers":{},'
    .. '"properties":{"delivery_tag":"%s","delivery_info":{}}}', FORMAT, uid, uid))
end

-- A fact joins the inbox and makes the run due, both or neither. Returns how many facts the run has had in all.
local function add_fact(uid, fact)
  local stamped = string.format('%d %s %s', FORMAT, seconds(now), fact)
  local waiting = redis.call('RPUSH', run_key(uid, 'inbox'), stamped)
  redis.call('ZADD', prefix .. 'due', 'LT', now + CALLBACK_SECONDS, uid)
  return waiting + tonumber(redis.call('HGET', run_key(uid), 'consumed') or 0)
end

local function member(uid, name) return uid .. ' ' .. name end
local function split(text) return string.match(text, '^(%S+) (.*)$') end

local function index_key(status, graph) return prefix .. 'runs/' .. status .. '/' .. graph end
local function version_key(version, part) return prefix .. 'version:' .. version .. ':' .. part end

-- See store/metrics.py. With pcall, since no run should fail for want of being counted.
local function count(version, field, amount)
  if version then redis.pcall('HINCRBY', version_key(version, 'metrics'), field, amount) end
end

local function ring(uid)
  redis.pcall('PUBLISH', run_key(uid, 'status'), '')
  redis.pcall('PUBLISH', run_key(uid, 'events'), '')
end

-- The status that clients see, its indexes, and the bell for those who wait. A damaged run can still be given one.
local function set_status(uid, status)
  local old, graph, number, version = unpack(redis.call('HMGET', run_key(uid), 'status', 'graph', 'number', 'version'))
  if old == status then return end
  redis.call('HSET', run_key(uid), 'status', status, 'changed', seconds(now))
  for _, name in ipairs({'', graph or ''}) do
    if old then redis.call('ZREM', index_key(old, name), uid) end
    redis.call('ZADD', index_key(status, name), tonumber(number) or 0, uid)
  end
  if version then redis.call(ENDED[status] and 'SREM' or 'SADD', version_key(version, 'unfinished'), uid) end
  if ENDED[status] then
    redis.call('UNLINK', run_key(uid, 'private'))
    redis.call('ZADD', prefix .. 'ended', now, uid)
    count(version, 'ended total ' .. status, 1)
  elseif ENDED[old] then
    redis.call('ZREM', prefix .. 'ended', uid)
  end
  if status ~= 'running' then ring(uid) end
end

local function set_version(uid, version)
  local old, status = unpack(redis.call('HMGET', run_key(uid), 'version', 'status'))
  if old == version then return end
  redis.call('HSET', run_key(uid), 'version', version)
  for _, part in ipairs({'runs', not ENDED[status] and 'unfinished' or nil}) do
    if old then redis.call('SREM', version_key(old, part), uid) end
    redis.call('SADD', version_key(version, part), uid)
  end
end

-- Timers and questions are in one sorted set for all runs, and in a set of the run's own for deleting it to find.
local function enlist(kind, uid, name, score)
  redis.call('ZADD', prefix .. kind, score, member(uid, name))
  redis.call('SADD', run_key(uid, kind), name)
end

-- Returns whether it was there. Whoever takes a question out, an answer or its timer, has the only say.
local function delist(kind, uid, name)
  local found = redis.call('ZREM', prefix .. kind, member(uid, name)) == 1
  redis.call('SREM', run_key(uid, kind), name)
  return found
end

-- Returns nothing for what is no JSON object.
local function decode(text)
  local ok, object = pcall(cjson.decode, text)
  return ok and type(object) == 'table' and object or nil
end

local function is_newer(uid) return (tonumber(redis.call('HGET', run_key(uid), 'format')) or 0) > FORMAT end
