"""Watching a run: plugins, the console trace and logs."""
