"""Runs graphs on a real cluster while killing, freezing and restarting its parts, and counts what went wrong."""
