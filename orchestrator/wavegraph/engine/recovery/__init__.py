"""Continuing a run after it has stopped or its graph has changed: retries, migrations and forks."""
