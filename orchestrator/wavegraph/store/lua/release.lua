#!lua flags=allow-oom
-- batched
-- uses runs
-- uses limits
-- uses tasks
-- Releases the permit of one call inside a running node, or withdraws its request.
---@param uid     string
---@param task_id string
---@param call    string

isolated(uid, function() release(uid, task_id, call) end)
