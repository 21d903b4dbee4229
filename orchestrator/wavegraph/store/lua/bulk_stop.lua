#!lua flags=allow-oom
-- uses runs
-- uses audit
-- uses bulk
-- Stops a bulk action, unless it has ended.
---@param id          string
---@param audit_entry string

if end_action(id, 'stopped') then audit('stop_bulk', audit_entry) end
