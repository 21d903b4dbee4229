"""Carries out bulk actions, a short turn at a time. The outbox brings the turns, so nothing is polled in between.

Each run gets the same `Operation` as from a single request, under a `Precondition`. So a run is touched only while
it matches, and only once, even if a coordinator dies or two take the same turn.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from dataclasses import replace

from wavegraph.exceptions import ArchiveUnavailable, RedisUnavailable, WavegraphError
from wavegraph.model.bulk import BulkTurn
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


class _Passes:
    """The order in which an action takes its runs: oldest first, so that a parent comes before its children.

    Removing a run gives the next of its series the turn. So an action on running runs first makes a pass over those
    that are queued behind another. A *position* is a run's number, counted on from the end of the pass before.
    """

    def __init__(self, progress: BulkProgress) -> None:
        wanted = replace(progress.request.filter, untouched_by=progress.operation_id)
        has_queued = wanted.statuses is None or "running" in wanted.statuses
        self._filters = [replace(wanted, statuses=("running",), is_queued=True), wanted] if has_queued else [wanted]
        self._length = (wanted.last_number or 0) + 1

    def number_at(self, position: int) -> int:
        return position % self._length

    def is_last(self, position: int) -> bool:
        return position // self._length == len(self._filters) - 1

    def next_matches(self, finder: Finder, after: int) -> tuple[list[tuple[int, Match]], int | None]:
        """The next few by position, and up to which position runs were examined, unless none is left."""
        index, number = divmod(after, self._length)
        start = index * self._length
        matches, last = finder.oldest(self._filters[index], number, _EXAMINED_AT_A_TIME)
        if last is None and not self.is_last(after):
            last = self._length
        return [(start + each.number, each) for each in matches], None if last is None else start + last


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
        passes, after = _Passes(progress), progress.after

        def touch(run: ClaimedRun, match: Match | None) -> bool:
            outcome = self._touch(progress, run.uid, passes.number_at(run.position), match)
            if outcome.counter == "refused" and not passes.is_last(run.position):
                outcome = BulkOutcome()  # The last pass tries it again, and counts it.
            return self._actions.count(action_id, after, run, outcome)

        if claimed := progress.claimed:
            if not touch(claimed, None):
                return
            after = claimed.position
        while True:
            matches, reached = passes.next_matches(self._finder, after)
            for position, match in matches:
                run = ClaimedRun(position, match.uid)
                if not (self._actions.claim(action_id, after, run, progress.request.rate) and touch(run, match)):
                    return
                after = position
                yield
            if not self._actions.skip(action_id, after, reached) or reached is None:
                return
            after = reached
            yield

    def _touch(self, progress: BulkProgress, uid: str, number: int, match: Match | None) -> BulkOutcome:
        """Apply the operation. If it is not accepted, or the run was claimed earlier, look at the run to learn why."""
        request, operation_id = progress.request, progress.operation_id
        operation = operation_for(request.action, request.options)
        problems: list[str] = []
        while True:
            if match:
                conditional = replace(operation, precondition=Precondition(operation_id, match.status, match.changed))
                conditional.requester = request.requester
                try:
                    if (receipt := conditional.apply(self, uid)).accepted:
                        return BulkOutcome("acted", [storable(each, _LONGEST_PROBLEM) for each in receipt.warnings])
                except (RedisUnavailable, ArchiveUnavailable):
                    raise
                except Exception as error:  # One run must not hold up the rest.
                    problems = [self._problem(uid, error)]
            tried, match = match, self._finder.match(request.filter, number)
            if operation.was_applied(self, uid, operation_id):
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
