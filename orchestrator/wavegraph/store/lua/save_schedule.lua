#!lua flags=allow-oom
-- uses schedules
-- Stores or deletes a schedule, unless it has been written since it was read. Returns whether the change is in place.
---@param change json

local revision = revision_of(change.key)
if revision == change.read_revision then store_schedule(change) end
return revision == change.read_revision or revision == change.revision
