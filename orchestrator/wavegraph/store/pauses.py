"""Paused graphs. `lua/lib/pauses.lua` says how their tasks wait."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime

from wavegraph.model.codec import Codec
from wavegraph.model.commands import DEADLINE_TIMER
from wavegraph.model.requests import Requester
from wavegraph.store.audit import entry_for, entry_in
from wavegraph.store.database import Database, member
from wavegraph.store.runs import moment

_RUNS_IN_A_SCAN = 1_000


@dataclass(frozen=True, kw_only=True)
class PausedGraph(Requester):
    graph: str
    since: datetime
    backlog: int
    """How many tasks wait for the resume. One that was queued before the pause counts once a worker has reached it."""
    runs_with_deadline: int
    """How many of its live runs had a deadline when it was paused. Deadlines run on."""


_REQUESTER: Codec[Requester] = Codec(Requester, "a graph's pause")


class Pauses:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = database.keys

    def pause(self, graph: str, requester: Requester) -> PausedGraph:
        """Returns the pause that is in force, which may be an earlier one, with the deadlines counted again."""
        deadlines = self._count_deadlines(graph)
        entry = entry_for(requester, graph=graph, runs_with_deadline=deadlines)
        stored, backlog = self._database.script("pause", graph=graph, entry=entry)
        return _paused_graph(graph, stored, backlog, deadlines)

    def resume(self, graph: str, requester: Requester) -> bool:
        return bool(self._database.script("resume", graph=graph, entry=entry_for(requester, graph=graph)))

    def all(self) -> list[PausedGraph]:
        stored = self._database.command("HGETALL", self._keys.paused())
        return [_paused_graph(graph, stored[graph], size) for graph, size in self.backlogs(sorted(stored)).items()]

    def backlogs(self, graphs: list[str]) -> dict[str, int]:
        sizes = self._database.pipeline(("ZCARD", self._keys.backlog(graph)) for graph in graphs)
        return dict(zip(graphs, sizes, strict=True))

    def _count_deadlines(self, graph: str) -> int:
        found: set[str] = set()  # A scan may give a run twice.
        for version in self._database.command("ZRANGE", self._keys.versions(graph), 0, -1):
            key, cursor = self._keys.unfinished(version), None
            while cursor != 0:
                cursor, uids = self._database.command("SSCAN", key, cursor or 0, "COUNT", _RUNS_IN_A_SCAN)
                timers = [member(uid, DEADLINE_TIMER) for uid in uids]
                dues = self._database.command("ZMSCORE", self._keys.timers(), *timers) if uids else []
                found.update(uid for uid, due in zip(uids, dues, strict=True) if due is not None)
        return len(found)


def _paused_graph(graph: str, stored: str, backlog: int, deadlines: int | None = None) -> PausedGraph:
    since, _, text = stored.partition(" ")
    _REQUESTER.load(text)  # This raises if it is damaged.
    requester = _REQUESTER.load(json.dumps(entry := entry_in(text)))
    if deadlines is None:
        deadlines = entry["details"].get("runs_with_deadline", 0)
    return PausedGraph(
        **vars(requester), graph=graph, since=moment(float(since)), backlog=backlog, runs_with_deadline=deadlines
    )
