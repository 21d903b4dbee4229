"""Judging whether a run can move to another version, and telling it to."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from wavegraph.engine.recovery import compatibility
from wavegraph.exceptions import DamagedRecord
from wavegraph.model.facts import FACT, Migrated
from wavegraph.model.rows import ENDED
from wavegraph.model.topology import Topology
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.runs import Runs
from wavegraph.values.record import Record

PINNED = "the graph is pinned"

_RUNS_AT_A_TIME = 50


@dataclass(frozen=True)
class Verdict:
    """Whether one version can carry one run on."""

    run_id: str
    graph: str
    from_version: str
    to_version: str
    obstacles: list[str]
    """Empty if it can."""
    warnings: list[str]


class Orphan(NamedTuple):
    """A run whose version has had no worker for the grace period."""

    uid: str
    version: str
    target_version: str


class Standing(NamedTuple):
    graph: str
    version: str
    is_live: bool
    heard: int
    """How many of its facts a coordinator has taken in."""


class Migrations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalog = Catalog(database)
        self._runs = Runs(database)

    def judge(self, uid: str, target: Topology, *, unpin: bool = False) -> tuple[Verdict, str]:
        """With the revision, which the rows that were read are no older than."""
        stored = self._runs.glance(uid)
        try:
            return self._verdict(stored.record, target, unpin), stored.revision
        except DamagedRecord:  # a large record may only have moved on under the glance
            return self._verdict(self._runs.whole(uid)[0], target, unpin), stored.revision

    def standings(self, uids: Collection[str]) -> dict[str, Standing]:
        """Of those that still exist."""
        fields = ("graph", "version", "status", "consumed")
        heads = self._database.pipeline(("HMGET", self._database.keys.run(uid), *fields) for uid in uids)
        return {
            uid: Standing(graph, version, status not in ENDED, int(heard or 0))
            for uid, (graph, version, status, heard) in zip(uids, heads, strict=True)
            if status
        }

    def orphans(self, grace: float, longest_gap: float) -> list[Orphan]:
        """A portion of those that have not been judged as they are now. Call it more often than `longest_gap`."""
        runs = self._database.script(
            "orphaned", grace_seconds=grace, longest_gap=longest_gap, most_runs=_RUNS_AT_A_TIME
        )
        return [Orphan(*each) for each in runs]

    def decide(self, run: Orphan, *, moves: bool, revision: str = "") -> None:
        """It comes up no more until it changes. If it has changed since `revision`, this does nothing."""
        fact = FACT.dump(Migrated(source=run.version, version=run.target_version)) if moves else ""
        self._database.script(
            "migrate", uid=run.uid, source=run.version, target=run.target_version, checked_revision=revision, fact=fact
        )

    def request(self, uid: str, verdict: Verdict) -> int | None:
        """The request's number among the run's facts, unless the run has ended or moved meanwhile."""
        fact = Migrated(source=verdict.from_version, version=verdict.to_version, requested=True)
        number: int | None = self._database.script(
            "migrate", uid=uid, source=fact.source, target=None, checked_revision=None, fact=FACT.dump(fact)
        )
        return number

    def _verdict(self, record: Record, target: Topology, unpin: bool) -> Verdict:
        run = record.run
        is_pinned = not unpin and (target.pinned or self._catalog.topology(run.version).pinned)
        is_pinned = is_pinned and self._catalog.canonical(run.version) != self._catalog.canonical(target.version)
        obstacles = compatibility.obstacles(target, record) + [PINNED] * is_pinned
        warnings = [] if obstacles else compatibility.warnings(target, record, run.private)
        return Verdict(run.id, run.graph, run.version, target.version, obstacles, warnings)
