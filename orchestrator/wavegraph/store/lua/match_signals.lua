#!lua flags=allow-oom
-- uses blobs
-- uses runs
-- uses signals
-- Offers the signals that are kept at an address to the receives that wait there. The outbox calls it.
---@param address string

match_signals(address)
