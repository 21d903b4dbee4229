#!lua flags=allow-oom
-- uses audit
-- Adds an entry to the audit log. A replay finds it there, and adds nothing.
---@param action string
---@param entry  string

if not is_audited(action, entry) then audit(action, entry) end
