"""Reading how much of a shared limit is in use. `lua/lib/limits.lua` enforces the limit."""

from __future__ import annotations

from typing import NamedTuple

from wavegraph.model.limits import WHOLE_TASK
from wavegraph.store.database import Database, member


class LimitUse(NamedTuple):
    ahead: int
    """How many requests wait in front of the task."""
    acquired: int
    recent: int
    """The starts that still count towards the rate."""


class Limits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def use(self, quota_key: str, uid: str, task_id: int) -> LimitUse:
        database, keys = self._database, self._database.keys
        return LimitUse(
            ahead=database.command("ZRANK", keys.limit_waiting(quota_key), member(uid, f"{task_id} {WHOLE_TASK}")) or 0,
            acquired=database.command("SCARD", keys.limit_acquired(quota_key)),
            recent=database.command("ZCOUNT", keys.limit_window(quota_key), f"({database.now()}", "+inf"),
        )
