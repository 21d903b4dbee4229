-- What a claim returns of its task's inputs, so that the worker seldom has to read them. It reads whatever is left out.

local MOST_PATCHES, MOST_VALUES, LONGEST_VALUE = 64, 8, 16 * 1024

-- One script returns each snapshot once, and no more inputs once they have reached this many bytes.
local input_bytes_left, returned_snapshots = 512 * 1024, {}

-- Adds the small stored values that a patch names to `values`, as refs and texts in turn. Returns how many it looked up.
local function add_values(values, uid, patch, most)
  local count = 0
  for ref in string.gmatch(patch, STORED_REF) do
    if count == most then break end
    count = count + 1
    local size = redis.call('HSTRLEN', keys.values(uid), ref)
    if size > 0 and size <= LONGEST_VALUE then
      values[#values + 1], values[#values + 2] = ref, redis.call('HGET', keys.values(uid), ref)
      input_bytes_left = input_bytes_left - size
    end
  end
  return count
end

-- Returns the name of the task's snapshot. Unless the worker has that one, which it calls `known`, the snapshot's patches
-- follow as names and rows in turn, and then the values of the patches that are new to the worker.
local function inputs_of(uid, payload, known)
  local snapshot = cjson.decode(payload).snapshot
  local name = string.format('%d %d %d %.6f', snapshot.scope, snapshot.top, snapshot.base, snapshot.taken)
  local has_room = input_bytes_left > 0 and snapshot.top - snapshot.base < MOST_PATCHES
  if name == known or name == returned_snapshots[uid] or not has_room then return {name} end

  local names, rows, values, lookups_left = {}, {}, {}, MOST_VALUES
  for index = snapshot.top, snapshot.base, -1 do names[#names + 1] = string.format('patch/%d/%d', snapshot.scope, index) end
  local known_top = tonumber(string.match(known or '', '^' .. snapshot.scope .. ' (%d+)')) or -1
  for position, patch in ipairs(redis.call('HMGET', keys.run(uid), unpack(names))) do
    if patch then
      rows[#rows + 1], rows[#rows + 2] = names[position], patch
      input_bytes_left = input_bytes_left - #patch
      if position <= snapshot.top - known_top then lookups_left = lookups_left - add_values(values, uid, patch, lookups_left) end
    end
  end
  returned_snapshots[uid] = name
  return {name, rows, values}
end
