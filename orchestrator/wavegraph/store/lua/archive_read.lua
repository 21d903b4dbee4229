#!lua flags=no-writes
-- Reads a page of a run's keys, as the JSON of a list of {name, items}. Most runs fit in one.
-- Returns that; the JSON of those fields in it that are not rows of the record; the number of the run's events; and
-- where the next page starts, if there is one.
---@param uid    string
---@param part   number  Of PARTS, from 1.
---@param cursor string

local MOST_BYTES = 200000
local BYTES_AN_ITEM = 50

local function scan(command, count)
  return function(key) return unpack(redis.call(command, key, cursor, 'COUNT', count)) end
end

local function range(key)
  local items = redis.call('LRANGE', key, cursor, cursor + 199)
  return #items == 200 and tostring(cursor + 200) or '0', items
end

local PARTS = {
  {'run', keys.run, scan('HSCAN', 100)},
  {'values', keys.values, scan('HSCAN', 2)}, -- One may have megabytes.
  {'parts', keys.parts, scan('HSCAN', 1)},
  {'events', keys.events, range},
  {'inbox', keys.inbox, range},
  {'requests', keys.requests, scan('SSCAN', 100)},
  {'children', keys.children, scan('ZSCAN', 100)},
}

local page, head, bytes = {}, {}, 0
while PARTS[part] and bytes < MOST_BYTES do
  local name, key_of, read = unpack(PARTS[part])
  local items
  cursor, items = read(key_of(uid))
  if items[1] then page[#page + 1] = {name, items} end
  for i, item in ipairs(items) do
    bytes = bytes + #item + BYTES_AN_ITEM
    if name == 'run' and i % 2 == 1 and not string.find(item, '/', 1, true) then head[item] = items[i + 1] end
  end
  if cursor == '0' then part = part + 1 end
end
return {cjson.encode(page), cjson.encode(head), redis.call('LLEN', keys.events(uid)), PARTS[part] and {part, cursor} or false}
