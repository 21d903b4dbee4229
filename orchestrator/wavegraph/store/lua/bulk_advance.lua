#!lua flags=allow-oom
-- uses runs
-- uses bulk
-- Moves a bulk action past the run that it has claimed, or past runs that do not match.
-- Returns nothing if another coordinator has gone on, and otherwise 1.
---@param id       string
---@param after    number   The position that it moves from.
---@param to       number?  Without it no run is left, and the action is done.
---@param run      string?  The claimed run.
---@param counter  string?  'acted' or 'refused'.
---@param problems list

local MOST_PROBLEMS = 10

local key = keys.bulk_action(id)
local position, claimed, stored = unpack(redis.call('HMGET', key, 'after', 'claimed', 'problems'))
if tonumber(position) ~= after or (claimed or nil) ~= run then return to ~= nil and tonumber(position) == to end
if not to then return end_action(id, 'done') end

redis.call('HSET', key, 'after', to)
redis.call('HDEL', key, 'claimed')
if counter then redis.call('HINCRBY', key, counter, 1) end
local kept, is_kept = cjson.decode(stored or '[]'), {}
for _, problem in ipairs(kept) do is_kept[problem] = true end
for _, problem in ipairs(problems) do
  if #kept < MOST_PROBLEMS and not is_kept[problem] then
    kept[#kept + 1] = problem
    redis.call('HSET', key, 'problems', cjson.encode(kept))
  end
end
return 1
