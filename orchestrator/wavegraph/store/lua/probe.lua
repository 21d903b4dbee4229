#!lua flags=allow-oom
-- Does nothing. It is not flagged `no-writes`, so a replica answers READONLY.
return 1
