"""Runs one task of one node. This is the only layer that calls user code, and both drivers use it."""
