-- Included in every script. Two rules hold for them all:
-- A script never parses the state, because cjson would change it.
-- A script checks everything before its first write, because Redis does not roll a failed script back.

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- A chord's callback normally advances a run that has new facts. The sweep waits this long before it steps in.
local CALLBACK_SECONDS = 0.02

-- The code that scripts.py generates for a script's parameters reads them with these. ARGV[1] is the key prefix.
local cursor = 1
local function next_argument()
  cursor = cursor + 1
  return ARGV[cursor]
end

local function next_optional()
  local text = next_argument()
  return text ~= '' and text or nil
end

local function next_list()
  local list, length = {}, tonumber(next_argument())
  for i = 1, length do list[i] = ARGV[cursor + i] end
  cursor = cursor + length
  return list
end

-- Runs a batched script's body once for each call, and returns their replies. An error ends only its own call.
-- The script may set `after_calls` to a function that writes what the calls have gathered.
local after_calls
local function each_call(body)
  local replies = {}
  for index = 1, tonumber(next_argument()) do
    local words = tonumber(next_argument())
    local last = cursor + words
    local ok, reply = pcall(body)
    if not ok and type(reply) ~= 'table' then reply = {err = tostring(reply)} end
    replies[index], cursor = reply or false, last
  end
  if after_calls then after_calls() end
  return replies
end

local function seconds(time) return string.format('%.6f', time) end
local NOW = seconds(now)

-- Returns nothing if the text is not a JSON object.
local function decode(text)
  local ok, object = pcall(cjson.decode, text)
  return ok and type(object) == 'table' and object or nil
end

-- Calls a command with a long list of arguments in portions, because unpack fails near 8,000 items.
local function call_with(command, key, list)
  for first = 1, #list, 1000 do
    redis.call(command, key, unpack(list, first, math.min(first + 999, #list)))
  end
end

-- An index that all runs share names a run's task, timer or question as "UID NAME".
local function member(uid, name) return uid .. ' ' .. name end
local function split(text) return string.match(text, '^(%S+) (.*)$') end

local function priority_queue(queue, priority) return queue .. PRIORITY_SUFFIXES[priority] end
