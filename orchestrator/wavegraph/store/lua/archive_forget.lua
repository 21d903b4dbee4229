#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses series
-- uses archive
-- uses audit
-- Deletes archived runs, as far as any reader can tell, and frees their ids. The caller then removes their rows. If it
-- does not, a coordinator will. Returns the claim, and the uids of those that are not in Redis.
---@param runs          json     By uid, the fields of each one's hash.
---@param claim_seconds number
---@param audit_entry   string?

local claim, forgotten = seconds(now + claim_seconds), {}
for uid, run in pairs(runs) do
  if not is_in_redis(uid) then
    forgotten[#forgotten + 1] = uid
    if redis.call('ZADD', keys.unsettled(), claim, uid) == 1 and audit_entry then
      local entry = cjson.decode(audit_entry)
      entry.run_id, entry.graph, entry.details.status = run.id, run.graph, run.status
      audit('delete', cjson.encode(entry))
    end
    remove_tombstone(uid, run)
    release_blobs('run ' .. uid)
    if run.series then tidy_series(run.series) end
    notify_clients(uid)
  end
end
return {claim, forgotten}
