"""Checks whether a run can move to another version, and records the request to move it."""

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
    """Whether a run can move from one version to another."""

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


class RunPosition(NamedTuple):
    graph: str
    version: str
    is_live: bool
    consumed: int
    """How many of its facts coordinators have processed."""


class Migrations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalog = Catalog(database)
        self._runs = Runs(database)

    def judge(self, uid: str, target: Topology, *, unpin: bool = False) -> tuple[Verdict, str]:
        """Check a run against the target version. Also returns the run's revision from before its rows were read."""
        stored = self._runs.glance(uid)
        try:
            return self._verdict(stored.record, target, unpin), stored.revision
        except DamagedRecord:  # a large record is read in parts, and may only have changed between them
            return self._verdict(self._runs.whole(uid)[0], target, unpin), stored.revision

    def positions(self, uids: Collection[str]) -> dict[str, RunPosition]:
        """The version and progress of each of these runs that still exists."""
        fields = ("graph", "version", "status", "consumed")
        heads = self._database.pipeline(("HMGET", self._database.keys.run(uid), *fields) for uid in uids)
        return {
            uid: RunPosition(graph, version, status not in ENDED, int(consumed or 0))
            for uid, (graph, version, status, consumed) in zip(uids, heads, strict=True)
            if status
        }

    def orphans(self, grace: float, longest_gap: float) -> list[Orphan]:
        """A batch of orphaned runs that are unchecked. A pause over `longest_gap` restarts the grace period."""
        runs = self._database.script(
            "orphaned", grace_seconds=grace, longest_gap=longest_gap, most_runs=_RUNS_AT_A_TIME
        )
        return [Orphan(*each) for each in runs]

    def decide(self, run: Orphan, *, moves: bool, revision: str = "") -> None:
        """Mark the run as checked, and move it if `moves`. Does nothing if it has changed since `revision`."""
        fact = FACT.dump(Migrated(source=run.version, version=run.target_version)) if moves else ""
        self._database.script(
            "migrate", uid=run.uid, source=run.version, target=run.target_version, checked_revision=revision, fact=fact
        )

    def request(self, uid: str, verdict: Verdict) -> int | None:
        """Ask for a move. Returns the fact's number, or `None` if the run has ended or moved meanwhile."""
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
