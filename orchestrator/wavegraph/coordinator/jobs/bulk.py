"""Carries out bulk actions, a short turn at a time. The outbox brings the turns, so nothing is polled in between.

Each run gets the same `Operation` as from a single request, under a `Precondition`. So a run is touched only while
it matches, and only once, even if a coordinator dies or two take the same turn.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.model.bulk import BulkRequest, BulkTurn
from wavegraph.model.text import storable
from wavegraph.operations import operation_for
from wavegraph.store.bulk import BulkActions, BulkOutcome, BulkProgress, ClaimedRun
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.finding import Finder, Match
from wavegraph.store.retention import Retention
from wavegraph.store.runs import Precondition, Runs

logger = logging.getLogger("wavegraph")

_REST_SECONDS = 0.01
"""From one turn to the next, which leaves a coordinator time to advance runs."""

_EXAMINED_AT_A_TIME = 100
_LONGEST_PROBLEM = 500


class BulkJob:
    def __init__(self, database: Database, seconds: float) -> None:
        """A turn takes no further run after `seconds`."""
        self.runs, self.catalog, self.retention = Runs(database), Catalog(database), Retention(database)
        self._actions = BulkActions(database)
        self._finder = Finder(database)
        self._seconds = seconds

    def take_turn(self, turn: BulkTurn) -> None:
        if progress := self._actions.progress(turn):
            until = time.monotonic() + self._seconds
            ran_out = any(time.monotonic() >= until for _ in self._work(turn.action_id, progress))
            self._actions.post_next(turn, _REST_SECONDS, awaits_rate=not ran_out)

    def _work(self, action_id: str, progress: BulkProgress) -> Iterator[None]:
        """Yields after each run. It returns when the action has ended, has to wait, or is in other hands."""
        request, after, claimed = progress
        if claimed:
            if not self._actions.count(action_id, after, claimed, self._touch(action_id, request, claimed, None)):
                return
            after = claimed.number
        while True:
            matches, last = self._finder.oldest(request.filter, after, _EXAMINED_AT_A_TIME)
            for match in matches:
                run = ClaimedRun(match.number, match.uid)
                if not self._actions.claim(action_id, after, run, request.rate):
                    return
                if not self._actions.count(action_id, after, run, self._touch(action_id, request, run, match)):
                    return
                after = run.number
                yield
            if not self._actions.skip(action_id, after, last) or last is None:
                return
            after = last
            yield

    def _touch(self, action_id: str, request: BulkRequest, run: ClaimedRun, match: Match | None) -> BulkOutcome:
        """Apply the operation. If it is not accepted, or the run was claimed earlier, look at the run to learn why."""
        operation, operation_id = operation_for(request.action, request.options), f"bulk {action_id}"
        problems: list[str] = []
        while True:
            if match:
                conditional = replace(operation, precondition=Precondition(operation_id, match.status, match.changed))
                conditional.requester = request.requester
                try:
                    if (receipt := conditional.apply(self, run.uid)).accepted:
                        return BulkOutcome("acted", [storable(each, _LONGEST_PROBLEM) for each in receipt.warnings])
                except RedisUnavailable:
                    raise
                except Exception as error:  # One run must not hold up the rest.
                    problems = [self._problem(run.uid, error)]
            tried, match = match, self._finder.match(request.filter, run.number)
            if operation.was_applied(self, run.uid, operation_id):
                return BulkOutcome("acted")
            if match is None:
                return BulkOutcome()
            if match == tried:
                return BulkOutcome("refused", problems)

    def _problem(self, uid: str, error: Exception) -> str:
        name = repr(self.runs.id_of(uid))
        if not isinstance(error, WavegraphError):
            logger.error("a bulk action cannot be applied to run %s", name, exc_info=error)
        return storable(str(error) if name in str(error) else f"run {name}: {error}", _LONGEST_PROBLEM)
