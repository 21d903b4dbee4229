"""Where tickets are, for those who only look. `lua/tickets.lua` keeps what is read here."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.codec import Codec
from wavegraph.model.limits import Quota
from wavegraph.model.routing import LEVELS
from wavegraph.store.database import Database
from wavegraph.store.reading import commands


@dataclass(frozen=True)
class Hold:
    state: str
    queue: str
    """The broker's."""
    line: str = ""
    worker: str = ""
    since: float = 0
    quota: Quota | None = None


@dataclass(frozen=True)
class Backlog:
    depth: int = 0
    since: float | None = None
    """When its oldest task was sent."""


_HOLD: Codec[Hold] = Codec(Hold, "a ticket's hold")


class Queues:
    def __init__(self, database: Database) -> None:
        self._database = database

    def backlogs(self) -> dict[str, Backlog]:
        """The tasks that no worker has claimed, by broker queue."""
        database = self._database
        queues = sorted({line.partition("/")[0] for line in database.command("SMEMBERS", database.key("lines"))})
        found = {}
        for queue in queues:
            keys = [database.key("sent", line) for line in _lines(queue)]
            depths = commands(database, (("ZCARD", key) for key in keys))
            heads = commands(database, (("ZRANGE", key, 0, 0, "WITHSCORES") for key in keys))
            if stamps := [float(head[1]) for head in heads if head]:
                found[queue] = Backlog(sum(depths), min(stamps))
        return found

    def loads(self, workers: Sequence[str]) -> list[int]:
        """How many tickets each one holds."""
        return commands(self._database, (("HLEN", self._database.key("holdings", worker)) for worker in workers))

    def holds(self, uid: str, tickets: Sequence[int]) -> dict[int, Hold]:
        """A ticket whose outcome has been reported has none."""
        texts = self._database.command("HMGET", self._database.key("run", uid, "holds"), *tickets) if tickets else []
        found = {}
        for ticket, text in zip(tickets, texts, strict=True):
            with suppress(DamagedRecord):  # as the scripts have it
                found[ticket] = _HOLD.load(text or "")
        return found

    def ahead_of(self, uid: str, ticket: int, hold: Hold) -> int:
        """The tasks of its queue that will be served first, unless more urgent ones arrive."""
        key, lines = self._database.key, _lines(hold.queue)
        urgent = [("ZCARD", key("sent", line)) for line in lines[: lines.index(hold.line)]]
        counts = commands(self._database, [*urgent, ("ZRANK", key("sent", hold.line), f"{uid} {ticket}")])
        return sum(count or 0 for count in counts)


def _lines(queue: str) -> list[str]:
    return [f"{queue}/{level}" if level else queue for level in LEVELS]
