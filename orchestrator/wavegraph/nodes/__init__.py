"""One start of one node: the only layer that calls user code. Both drivers run it as it is."""
