"""Reading how a shared limit stands. `lua/limits.lua` enforces it."""

from __future__ import annotations

from typing import NamedTuple

from wavegraph.store.database import Database


class Standing(NamedTuple):
    ahead: int
    """How many wait in front of the ticket."""
    inside: int
    recent: int
    """The starts that still count towards the rate."""


class Limits:
    def __init__(self, database: Database) -> None:
        self._database = database

    def standing(self, quota_key: str, uid: str, ticket: int) -> Standing:
        database = self._database
        return Standing(
            ahead=database.command("ZRANK", database.key("limit", "parked", quota_key), f"{uid} {ticket} -") or 0,
            inside=database.command("SCARD", database.key("limit", "inside", quota_key)),
            recent=database.command("ZCOUNT", database.key("limit", "window", quota_key), f"({database.now()}", "+inf"),
        )
