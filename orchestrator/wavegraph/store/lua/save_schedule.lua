#!lua flags=allow-oom
-- uses blobs
-- uses schedules
-- uses audit
-- uses encryption
-- Stores or deletes a schedule, unless it has been written since it was read. Returns whether the change is in place.
-- The replay of a request is told by its entry, since the revision is gone once someone else has written the schedule.
---@param change json
---@param action string?  Of the audit log, if a person or a service has asked for the change.
---@param entry  string?
---@param plain_client string?

if entry and is_audited(action, entry) then return true end
require_cluster_key(plain_client)
local revision = revision_of(change.key)
if revision == change.read_revision then
  store_schedule(change)
  if entry then audit(action, entry) end
end
return revision == change.read_revision or revision == change.revision
