"""Moves a series on: cancels the runs that have been replaced, carries the state over, and starts the next run.

A message only names the series. It is posted whenever one of its runs ends, is retried, is deleted or is replaced, and
the handler does whatever is missing by then. So messages may be repeated, late or out of order.
"""

from __future__ import annotations

from contextlib import suppress

from wavegraph.exceptions import DamagedRecord, UnknownRun
from wavegraph.model.facts import Cancelled
from wavegraph.model.series import REPLACED
from wavegraph.store.carried import Carried
from wavegraph.store.database import Database
from wavegraph.store.runs import Request, Runs
from wavegraph.store.series import SeriesIndex


class Turns:
    def __init__(self, database: Database) -> None:
        self._series = SeriesIndex(database)
        self._carried = Carried(database)
        self._runs = Runs(database)

    def reconcile(self, series: str) -> None:
        replaced = self._series.replaced(series)
        for run in replaced:
            with suppress(UnknownRun, DamagedRecord):  # Such a run leaves the queue by itself.
                self._runs.request(run.uid, Request(Cancelled(), cancels=True, id=REPLACED))
        self._carried.settle(series)
        self._series.give_turn(series, cancelled=replaced[-1].number if replaced else None)
