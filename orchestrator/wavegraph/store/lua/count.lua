#!lua flags=no-writes
-- Returns the sizes of sorted sets at one moment. MULTI would do the same, but a full Redis refuses it.
---@param indexes list

local sizes = {}
for i, index in ipairs(indexes) do sizes[i] = redis.call('ZCARD', index) end
return sizes
