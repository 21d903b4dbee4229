"""Fires the schedules that a sweep has found due. `engine/schedules.py` has the rules."""

from __future__ import annotations

import logging
import time
from copy import deepcopy

from cachetools import LRUCache

from wavegraph.engine import schedules as rules
from wavegraph.exceptions import WavegraphError
from wavegraph.model.schedules import ScheduleRow
from wavegraph.model.series import SeriesBusy
from wavegraph.model.text import counted
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.runs import Runs
from wavegraph.store.schedules import Schedules, Stored
from wavegraph.values.schedules import run_id_at, scheduled_run

logger = logging.getLogger("wavegraph")

_LOOKS_IN_A_SWEEP = 100
_PROBLEMS_REMEMBERED = 1_000


class Scheduler:
    def __init__(self, database: Database, lease: float, seconds: float) -> None:
        self._database = database
        self._schedules = Schedules(database)
        self._catalog = Catalog(database)
        self._runs = Runs(database)
        self._grace = lease
        self._seconds = seconds
        self._logged: LRUCache[str, bool] = LRUCache(_PROBLEMS_REMEMBERED)

    def fire_due(self) -> bool:
        """Look at due schedules until the time is up, and return whether more may be due. An outage is raised."""
        until = time.monotonic() + self._seconds
        for _ in range(_LOOKS_IN_A_SWEEP):
            if (key := self._schedules.take()) is None:
                return False
            what = f"the schedule with the key {key}"
            try:
                if row := (stored := self._schedules.read(key)).row:
                    what = f"the schedule {row.spec.name!r} of {row.graph!r}"
                    self._look(stored, row, what)
            except Exception as error:  # The schedule comes up again in a second, and holds up no other.
                self._database.now()  # This raises if Redis is away.
                if (problem := f"{what} cannot fire: {error}") not in self._logged:
                    logger.error("%s", problem, exc_info=not isinstance(error, WavegraphError))
                self._logged[problem] = True
            if time.monotonic() >= until:
                break
        return True

    def _look(self, stored: Stored, row: ScheduleRow, what: str) -> None:
        """Submit at most one run. If another writer comes first, nothing is stored, and that one sets the next look."""
        missed = row.missed
        rules.conform(row, stored.declared, stored.now, self._grace)
        row.fed = self._schedules.unended(row.fed)
        firing = rules.next_firing(row, stored.now)
        if not (firing and self._fire(deepcopy(stored), firing)):
            if firing:
                rules.note_refused(row, firing)
            self._schedules.save(stored.change(rules.next_look(row, stored.now, self._grace, has_fired=False)))
        if row.missed > missed:
            logger.warning("%s has missed %s, by more than catch_up", what, counted(row.missed - missed, "time"))

    def _fire(self, stored: Stored, firing: rules.Firing) -> bool:
        """Returns False if the series is busy or full. Any other refusal is raised, since someone has to mend it."""
        row = stored.row
        assert row
        run_id = run_id_at(row.series, firing.time)
        record, fact = scheduled_run(row, self._catalog.current(row.graph), firing.time, run_id)
        rules.note_fired(row, firing, run_id, record.run.uid)
        change = stored.change(rules.next_look(row, stored.now, self._grace, has_fired=True))
        try:
            self._runs.submit(record, fact, {}, if_busy=firing.if_busy, schedule=stored.key, firing=change)
        except SeriesBusy:
            return False
        return True
