#!lua flags=allow-oom
-- Examines the next runs that may match a filter, in the order of their numbers. It goes through the smallest of the
-- indexes that the filter allows, so a query costs what that index holds.
-- Returns the last number that it examined, or nothing if no run is left; how many runs it examined; the failed runs
-- whose cause it needs and lacks, as {uid, graph, stamp, fault}; and what `gives` asks for, which leaves those out.
-- Last come whether the cluster has an archive, and the `Moment` of archive/rows.py.
---@param filter       json     The fields of a RunFilter that are set.
---@param any_of       list     Indexes, of which a matching run is in exactly one.
---@param all_of       list     Indexes that a matching run is in all of.
---@param lowest       number   The range of the runs' numbers.
---@param highest      number
---@param oldest_first boolean
---@param most         number   How many runs to examine.
---@param gives        string   'runs', as {uid, number, status, changed}; 'count'; or 'groups', as store/finding.py says.

local function set_of(list)
  local set = {}
  for _, each in ipairs(list or {}) do set[each] = true end
  return list and set
end

local has_archive = redis.call('EXISTS', keys.archive())
local moment = {seconds(now), redis.call('ZRANGE', keys.unsettled(), 0, -1)}

local graphs, statuses = set_of(filter.graphs), set_of(filter.statuses)
local since, before, search = filter.since, filter['until'], filter.search and string.lower(filter.search)
local needs_cause = filter.failure or gives == 'groups'

-- The number of the first run that was submitted at that time or later. Numbers and times rise together.
local function first_number_at(time)
  local all = keys.index('', '')
  local low, high = 0, redis.call('ZCARD', all)
  while low < high do
    local middle, created = math.floor((low + high) / 2), nil
    for _, uid in ipairs(redis.call('ZRANGE', all, middle, middle + 7)) do -- A damaged run takes its successor's time.
      created = created or tonumber(redis.pcall('HGET', keys.run(uid), 'created'))
    end
    if (created or time) < time then low = middle + 1 else high = middle end
  end
  return tonumber(redis.call('ZRANGE', all, low, low, 'WITHSCORES')[2]) or highest + 1
end

if since then lowest = math.max(lowest, first_number_at(since)) end
if before then highest = math.min(highest, first_number_at(before) - 1) end

local sources, size = any_of, 0
for _, index in ipairs(any_of) do size = size + redis.call('ZCOUNT', index, lowest, highest) end
local needs_runs = #all_of > 0 or search or needs_cause or filter.changed_by or filter.is_queued or filter.untouched_by
if gives == 'count' and not needs_runs then return {false, 0, {}, size, has_archive, moment} end
for _, index in ipairs(all_of) do
  local own = redis.call('ZCOUNT', index, lowest, highest)
  if own <= size then sources, size = {index}, own end
end

local function precedes(one, other) return one ~= other and (one < other) == oldest_first end

-- The next runs of the sources, in order. If a source has more, the runs that follow its last have to wait.
local function next_candidates()
  local candidates, last, share = {}, nil, math.ceil(most / math.max(#sources, 1))
  for _, index in ipairs(sources) do
    local found = oldest_first and redis.call('ZRANGEBYSCORE', index, lowest, highest, 'WITHSCORES', 'LIMIT', 0, share)
      or redis.call('ZREVRANGEBYSCORE', index, highest, lowest, 'WITHSCORES', 'LIMIT', 0, share)
    for i = 1, #found, 2 do candidates[#candidates + 1] = {uid = found[i], number = tonumber(found[i + 1])} end
    local number = #found == 2 * share and size > share and candidates[#candidates].number
    if number and (not last or precedes(number, last)) then last = number end
  end
  if #sources > 1 then table.sort(candidates, function(one, other) return precedes(one.number, other.number) end) end
  while last and precedes(last, candidates[#candidates].number) do candidates[#candidates] = nil end
  return candidates, last
end

local function is_in_all_indexes(uid)
  for _, index in ipairs(all_of) do
    if index ~= sources[1] and not redis.call('ZSCORE', index, uid) then return false end
  end
  return true
end

-- The previous release knows no labels, so it leaves a run in their indexes when it deletes it.
local function unlist_if_deleted(uid)
  if redis.call('ZSCORE', keys.index('', ''), uid) then return end
  for _, index in ipairs(all_of) do
    if string.find(index, keys.labelled(''), 1, true) == 1 then redis.call('ZREM', index, uid) end
  end
end

local function is_queued(uid)
  local series = redis.call('HGET', keys.run(uid), 'series')
  return series and (tonumber(redis.pcall('ZRANK', keys.series_queue(series), uid)) or 0) > 0
end

local unknown, runs, groups = {}, {}, {}

-- Returns the id of the run's failure group, and the JSON of its cause. See store/causes.py.
local function cause_of(uid, graph)
  local revision, fault, cause = unpack(redis.call('HMGET', keys.run(uid), 'revision', 'fault', 'cause'))
  local stamp = (string.match(revision or '', '^%w+$') or '-') .. (fault and '!' or '')
  local stored_stamp, group_id, text = string.match(cause or '', '^(%S+) (%S+) (.*)$')
  if stored_stamp == stamp then return group_id, text end
  unknown[#unknown + 1] = {uid, graph, stamp, fault}
end

local group_with = {}
local function add_to_group(group_id, graph, changed, id, cause)
  local group = group_with[group_id]
  if not group then
    group = {group_id, graph, 0, changed, changed, id, cause}
    group_with[group_id], groups[#groups + 1] = group, group
  end
  group[3] = group[3] + 1
  if tonumber(changed) < tonumber(group[4]) then group[4] = changed end
  if tonumber(changed) > tonumber(group[5]) then group[5], group[6], group[7] = changed, id, cause end
end

local function examine(uid, number)
  local id, graph, status, created, changed =
    unpack(redis.pcall('HMGET', keys.run(uid), 'id', 'graph', 'status', 'created', 'changed'))
  if not (id and graph and status and tonumber(created) and tonumber(changed)) then return unlist_if_deleted(uid) end
  local matches = (not graphs or graphs[graph]) and (not statuses or statuses[status])
    and (not since or tonumber(created) >= since) and (not before or tonumber(created) < before)
    and (not filter.changed_by or tonumber(changed) <= filter.changed_by)
    and (not search or string.find(string.lower(id), search, 1, true)) and is_in_all_indexes(uid)
    and (not filter.is_queued or is_queued(uid))
    and (not filter.untouched_by or redis.pcall('SISMEMBER', keys.requests(uid), filter.untouched_by) ~= 1)
  if not matches then return end
  if needs_cause then
    local group_id, cause = cause_of(uid, graph)
    if not group_id or (filter.failure and filter.failure ~= group_id) then return end
    if gives == 'groups' then return add_to_group(group_id, graph, changed, id, cause) end
  end
  runs[#runs + 1] = {uid, number, status, changed}
end

local candidates, last = next_candidates()
for _, each in ipairs(candidates) do examine(each.uid, each.number) end
local found = ({runs = runs, count = #runs, groups = groups})[gives]
return {last or false, #candidates, unknown, found, has_archive, moment}
