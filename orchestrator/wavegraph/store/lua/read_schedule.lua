#!lua flags=no-writes
-- Returns the time, the schedule's row and revision, and the declarations of its graph that have a live worker: the
-- newest two, each as its id, when its version first appeared, and when it did.
---@param schedule string
---@param graph    string?  It is needed only if the schedule may not exist yet.

local row, revision, its_graph = unpack(redis.call('HMGET', keys.schedule(schedule), 'row', 'revision', 'graph'))
graph = graph or its_graph

local function live_declarations()
  local live, versions = {}, redis.call('ZRANGE', keys.versions(graph), 0, -1, 'REV', 'WITHSCORES')
  for i = 1, #versions, 2 do
    local declarations = redis.call('ZRANGE', keys.version_declarations(versions[i]), 0, -1, 'REV', 'WITHSCORES')
    for j = 1, #declarations, 2 do
      if redis.call('ZCOUNT', keys.serving(declarations[j]), '(' .. seconds(now), '+inf') > 0 then
        live[#live + 1] = {declarations[j], versions[i + 1], declarations[j + 1]}
        if #live == 2 then return live end
      end
    end
  end
  return live
end

return {seconds(now), row, revision, graph and live_declarations() or {}}
