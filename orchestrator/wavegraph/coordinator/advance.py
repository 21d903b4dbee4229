"""Advancing a run: read its new facts, step the engine, commit, and only then send the messages.

Any coordinator may do this at any time, and any number of times. Recovery from a crash is an ordinary advance.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle

from cachetools import LRUCache

from wavegraph import engine
from wavegraph.coordinator.budget import WIDE, Budget
from wavegraph.coordinator.jobs.outbox import Relay
from wavegraph.coordinator.jobs.schedules import Scheduler
from wavegraph.coordinator.supervisor import Supervisor
from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.model import formats
from wavegraph.model.commands import BUDGET_TIMER, LogFailure, Wake
from wavegraph.model.facts import Migrated, Retried
from wavegraph.model.formats import NewerFormat
from wavegraph.model.outbox import ToOutbox
from wavegraph.model.routing import Send, task_priority
from wavegraph.model.rows import ENDED, RunRow
from wavegraph.nodes.failure_log import log_failure
from wavegraph.observe.tracing import tracer
from wavegraph.settings import LEASE_SECONDS, bounds
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.members import Member
from wavegraph.store.records import Outdated
from wavegraph.store.runs import Runs
from wavegraph.store.steps import Reading, Steps

logger = logging.getLogger("wavegraph")

_RECORDS_KEPT = 1_000
_RACES = 3
_WIDE_MAP = 500
_RUNS_IN_A_SWEEP = 20
_BY_PRIORITY = (True, True, True, False)
"""Every fourth turn goes to the run that has been due for longest, so that urgent runs cannot starve the others."""
_SENDS_IN_A_PORTION = 50
_HEAD_START_SECONDS = 0.5
"""An older coordinator postpones by a second even the runs that it cannot read, and may get there first each time."""


class Advancer:
    def __init__(
        self,
        database: Database,
        dispatch: Callable[[Sequence[Send]], object],
        supervisor: Supervisor | None = None,
        lease_seconds: float = LEASE_SECONDS,
        budget: Budget = WIDE,
    ) -> None:
        self.is_behind = False
        """Since the last sweep, a step or a delivery has used up its budget. The next sweep should not wait."""
        self._budget = budget
        self._supervisor = supervisor
        self._database = database
        self._steps = Steps(database)
        self._catalog = Catalog(database)
        self._dispatch = dispatch
        self.relay = Relay(database, budget.seconds)
        self.scheduler = Scheduler(database, lease_seconds, budget.seconds)
        self._has_posted = False
        self._tracer = tracer()
        self.options = engine.StepOptions(bounds().max_value_bytes, lease_seconds=lease_seconds, most_begun=budget.work)
        self._by_priority = cycle(_BY_PRIORITY)
        self._kept: LRUCache[str, Reading] = LRUCache(_RECORDS_KEPT)  # Each is used only while its revision is current.
        self._left_to_sweep: LRUCache[str, bool] = LRUCache(_RECORDS_KEPT)
        self._left_to_newer: LRUCache[str, bool] = LRUCache(_RECORDS_KEPT)

    def note_members(self, members: Sequence[Member], *, allow_rollback: bool = False) -> None:
        """Use only the features that all these processes have, so that a rolling upgrade holds no run up."""
        features = set(formats.FEATURES).intersection(*(member.features for member in members))
        self.options = replace(self.options, features=set() if allow_rollback else features)
        peers = [member for member in members if member.role == "coordinator"]
        has_older_peer = any(formats.FEATURES.difference(peer.features) for peer in peers)
        self._steps.head_start = _HEAD_START_SECONDS if has_older_peer else 0

    def hear(self, uid: str) -> None:
        """Advance the run that a message names, unless it is left to the sweep, as two kinds of run are.

        One that has used up its budget takes turns there with others like it, so that no message waits behind them all.
        One that is refilling the window of a wide map does so with one chord, whose callback would cause the next
        advance, so the chords would keep getting smaller and more numerous.
        """
        if not self._left_to_sweep.get(uid):
            self.advance(uid)
            self._deliver()

    def advance(self, uid: str) -> None:
        """An error of the run's own is recorded against it. An error of Redis is raised, and the run stays due."""
        try:
            with self._supervisor.time_limit() if self._supervisor else nullcontext():
                sends = self._step_and_commit(uid)
        except RedisUnavailable:
            raise
        except NewerFormat as error:
            if uid not in self._left_to_newer:  # The run stays due, so it comes up every second. Once is enough to log.
                log_error(self._database, uid, f"is left to a newer coordinator: {error}")
            self._left_to_newer[uid] = True
        except Exception as error:
            is_quarantined = self._steps.record_error(uid, f"{type(error).__name__}: {error}")
            what = _cannot_advance(error, is_quarantined)
            log_error(self._database, uid, what, traceback=is_quarantined and not isinstance(error, WavegraphError))
        else:
            self._send(sends)

    def sweep(self, lease: float, lost_after: float | None = None) -> float:
        """Do whatever is overdue. Returns the seconds until the next sweep."""
        for run, cause in self._supervisor.deaths() if self._supervisor else ():
            is_quarantined = self._steps.record_error(run, cause)
            log_error(self._database, run, _cannot_advance(cause, is_quarantined))
        overdue = self._steps.sweep(lease, lost_after)
        if overdue.lost:
            logger.warning("sending %d lost task(s) again", len(overdue.lost))
        self._send([*overdue.permitted, *overdue.lost])
        self.is_behind, left, until = False, overdue.runs, time.monotonic() + self._budget.seconds
        for _ in range(min(overdue.runs, _RUNS_IN_A_SWEEP)):
            # Runs are taken one at a time, because an urgent one may fall due while another is advanced.
            uid = self._steps.take_due(by_priority=next(self._by_priority))
            if uid is None:
                break
            self.advance(uid)
            left -= 1
            if self.is_behind or time.monotonic() >= until:
                break
        self._deliver(is_due=overdue.outbox > 0)
        if overdue.schedules:
            self.is_behind |= self.scheduler.fire_due()
        return 0 if left or self.is_behind else overdue.pause

    def stop(self) -> None:
        """Confirm the last messages, which no read or sweep will now do."""
        self._steps.confirm_rest()

    def _deliver(self, *, is_due: bool = False) -> None:
        """Deliver a batch of the outbox. What our own commits have put there does not wait for the next sweep."""
        if is_due or self._has_posted:
            self._has_posted = False
            self.relay.deliver()
            self.is_behind |= self.relay.is_behind

    def _send(self, batch: Sequence[Send]) -> None:
        """Send one script's messages. A long batch is confirmed portion by portion, so no sweep takes it for lost."""
        for start in range(0, len(batch), _SENDS_IN_A_PORTION):
            end = start + _SENDS_IN_A_PORTION
            self._dispatch(batch[start:end])
            self._steps.note_sent(batch[start:end])
            if len(batch) > _SENDS_IN_A_PORTION:
                self._steps.confirm(first_stamp=batch[0].stamp, has_more=end < len(batch))

    def _step_and_commit(self, uid: str) -> list[Send]:
        for _ in range(_RACES):  # A coordinator that commits first may have read fewer facts, so we try again.
            reading = self._steps.read(uid, self._kept.get(uid), self._budget.facts)
            if reading is None or (self._supervisor and self._supervisor.takes_over(uid, reading.begun_ago)):
                break
            if reading.part:
                self.is_behind = True
                return self._steps.commit_part(reading.part) or []
            self._kept.pop(uid, None)  # The step changes the record in place, and its commit may fail.
            try:
                sends = self._commit(reading)
            except Outdated:
                continue
            if sends is not None:
                if reading.record.run.busy:  # Sleeping runs would push the busy ones out of the cache.
                    reading.record.forget_values()
                    self._kept[uid] = reading
                return sends
        return []

    def _commit(self, reading: Reading) -> list[Send] | None:
        # A step has one topology, so a fact that may change the run's version must be the step's first. A migration
        # must also be its last, because the engine may refuse it, and the run then stays on its old version.
        facts, first = reading.facts, reading.facts[0]
        moves = [index for index, fact in enumerate(facts) if isinstance(fact, Retried | Migrated) and index]
        del facts[1 if isinstance(first, Migrated) else min(moves, default=len(facts)) :]
        run = reading.record.run
        topology = self._catalog.topology(engine.version_for(run, first))
        if self._tracer:
            self._tracer.begin(run, first.at)
        commands, events = engine.step(topology, reading.record, reading.facts, reading.now, self.options)
        sends = self._steps.commit(reading, commands, events, may_split=formats.PARTS in self.options.features)
        if sends is None:
            return None
        is_spent = len(facts) == self._budget.facts or Wake(BUDGET_TIMER, reading.now) in commands
        self.is_behind |= is_spent
        self._left_to_sweep[reading.source.uid] = is_spent or _tops_up_a_wide_map(run, sends)
        for command in commands:
            if isinstance(command, LogFailure):
                log_failure(command, command.failure, None, is_last=command.is_last)
            self._has_posted |= isinstance(command, ToOutbox) and not command.topic.most_entries
        # The script tells a called run's parent, and a run's series.
        self._has_posted |= run.status in ENDED and (run.depth > 0 or run.series is not None)
        return sends


def _tops_up_a_wide_map(run: RunRow, sends: Sequence[Send]) -> bool:
    return run.busy >= _WIDE_MAP and {send.priority for send in sends} == {task_priority(run.priority, bulk=True)}


def _cannot_advance(cause: object, is_quarantined: bool) -> str:
    return f"cannot be advanced{', so it has failed' if is_quarantined else ''}: {cause}"


def log_error(database: Database, uid: str, what: str, *, traceback: bool = False) -> None:
    """Log an error under the id that people know the run by."""
    run_id = Runs(database).id_of(uid)
    logger.error("run %r %s", run_id or uid, what, exc_info=traceback, extra={"run_id": run_id})
