"""What `explain` and `doctor` say when Redis is full, or nearly."""

from __future__ import annotations

from dataclasses import replace

from wavegraph.model.text import counted
from wavegraph.store.database import Database
from wavegraph.store.health import Check
from wavegraph.store.sizes import largest_runs

_RUNS_NAMED = 5


def with_largest_runs(database: Database, check: Check) -> Check:
    """Add the largest runs to a failing check of memory. Any other check is returned as it is."""
    if check.name != "memory" or check.verdict in ("ok", "unknown"):
        return check
    return replace(check, text=f"{check.text} {_largest(database)}")


def _largest(database: Database) -> str:
    sizes = largest_runs(database, _RUNS_NAMED)
    if sizes is None:
        return "MEMORY USAGE is not allowed, so the largest runs are unknown."
    if not sizes.largest:
        return "It holds no run under this prefix."
    runs = ", ".join(f"{run.id!r} of {run.graph!r} ({run.status}, {_size(run.bytes)})" for run in sizes.largest)
    if sizes.measured < sizes.total:
        return f"Of {counted(sizes.total, 'run')}, {sizes.measured:,} were measured, and the largest are {runs}."
    return f"The largest runs are {runs}."


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MB" if count >= 2**20 else f"{count / 2**10:,.0f} kB"
