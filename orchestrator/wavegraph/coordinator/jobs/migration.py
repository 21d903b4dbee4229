"""Moves the runs of an orphaned version, one with no worker, to the current version if they are compatible."""

from __future__ import annotations

from wavegraph.coordinator.advance import log_error
from wavegraph.exceptions import RedisUnavailable, UnknownRun
from wavegraph.model.formats import NewerFormat
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.migrations import Migrations, Orphan


class Migrator:
    def __init__(self, database: Database, grace: float, lease: float) -> None:
        self._database = database
        self._migrations = Migrations(database)
        self._catalog = Catalog(database)
        self._grace = grace
        self._lease = lease

    def move_orphans(self) -> bool:
        """Check and move a batch of runs, and return whether more may wait. Call it a few times in each lease."""
        runs = self._migrations.orphans(self._grace, longest_gap=self._lease)
        left = 0
        for run in runs:
            try:
                self._move_if_compatible(run)
            except RedisUnavailable:
                raise
            except NewerFormat:  # The run stays unchecked, so that a newer coordinator checks it.
                left += 1
            except Exception as error:  # one run must not hold up the rest
                if not isinstance(error, UnknownRun):
                    log_error(self._database, run.uid, f"cannot be judged, and stays on its version: {error}")
                self._migrations.decide(run, moves=False)
        return len(runs) > left

    def _move_if_compatible(self, run: Orphan) -> None:
        verdict, revision = self._migrations.judge(run.uid, self._catalog.topology(run.target_version))
        self._migrations.decide(run, moves=not verdict.obstacles, revision=revision)
