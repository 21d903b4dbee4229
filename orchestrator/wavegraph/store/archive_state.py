"""How the archiving stands, as coordinators have recorded it in Redis. Reading it never waits for the archive."""

from __future__ import annotations

from dataclasses import dataclass

from wavegraph.store.database import Database

SILENT_SECONDS = 30
"""The archive counts as away once no coordinator has reached it for so long, even if none has had an error yet."""


@dataclass(frozen=True)
class ArchiveState:
    problem: str | None
    """Why runs are not being archived, if they are not."""
    waiting: int
    """How many runs are due to leave Redis."""
    lag: float
    """For how many seconds the oldest of them has been due."""
    is_remembered: bool
    """Every archived run has its tombstone."""


def archive_state(database: Database) -> ArchiveState | None:
    """`None` if no coordinator archives."""
    if not (fields := database.command("HGETALL", database.keys.archive())):
        return None
    now, ended = database.now(), database.keys.ended()
    due = now - float(fields["after"])
    waiting = database.command("ZCOUNT", ended, "(0", due)
    oldest = database.command("ZRANGE", ended, "(0", due, "BYSCORE", "LIMIT", 0, 1, "WITHSCORES")
    is_silent = now - float(fields.get("reached", 0)) > SILENT_SECONDS
    silence = f"no coordinator has reached the archive in the last {SILENT_SECONDS} s" if is_silent else None
    lag = round(due - float(oldest[1]), 3) if oldest else 0
    return ArchiveState(fields.get("problem", silence), waiting, lag, fields["remembered"] == "all")
