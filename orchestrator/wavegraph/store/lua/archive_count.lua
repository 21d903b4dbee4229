#!lua flags=no-writes
-- Returns the sizes of sorted sets, with the moment at which they had them, as find.lua does.
---@param indexes list

local sizes = {}
for i, index in ipairs(indexes) do sizes[i] = redis.call('ZCARD', index) end
return {sizes, {seconds(now), redis.call('ZRANGE', keys.unsettled(), 0, -1)}}
