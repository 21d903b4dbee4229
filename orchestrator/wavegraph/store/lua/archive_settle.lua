#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- uses archive
-- Follows a commit of the archive: takes the runs that it has stored out of Redis.
-- A run that is no longer under this claim is left to whoever has it now.
---@param claim   string
---@param written pairs   The stamp of each run that the archive has stored.
---@param removed list    The uids of which the archive has no row.

local MOST_CHORDS = 50 -- The keys of any others expire by themselves.

local function is_claimed(uid) return tonumber(redis.call('ZSCORE', keys.unsettled(), uid)) == tonumber(claim) end

local function evict(uid, run)
  for _, index in ipairs(indexes_of(uid, run)) do redis.call('ZREM', index, uid) end
  redis.call('ZREM', keys.ended(), uid)
  redis.call('SREM', keys.version_runs(run.version), uid)
  if owner_of(run.id) == uid then put_tombstone(uid, run) end
  if run.series then
    redis.call('ZREM', keys.series_runs(run.series), uid)
    release_store(run.store, uid)
  end
  for _, chord in ipairs(redis.pcall('SPOP', keys.run_chords(uid), MOST_CHORDS)) do
    for _, template in ipairs(CHORD_KEYS) do redis.call('UNLINK', keys.chord(string.format(template, chord))) end
  end
  redis.call('UNLINK', keys.children(uid), unpack(keys.of_run(uid)))
  redis.call('ZREM', keys.unsettled(), uid)
end

for i = 1, #written, 2 do
  local uid = written[i]
  if is_claimed(uid) then
    local run, stamp = fit_for_archive(uid)
    if stamp == written[i + 1] then
      evict(uid, run)
    else -- It has been retried or deleted since it was read, so its row is to be removed.
      redis.call('ZADD', keys.unsettled(), 0, uid)
    end
  end
end
for _, uid in ipairs(removed) do
  if is_claimed(uid) then redis.call('ZREM', keys.unsettled(), uid) end
end
