#!lua flags=allow-oom
-- uses blobs
-- Makes these the blobs that a holder refers to. With none, it releases the holder.
---@param holder string
---@param blobs  list

replace_blobs(holder, blobs)
