#!lua
-- Does nothing. It lacks the flag allow-oom, so a Redis that is full refuses it.

return true
