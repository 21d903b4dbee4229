"""Advancing runs: read their new facts, step the engine, commit, and only then send the messages.

Any coordinator may do this at any time, and any number of times. Recovery from a crash is an ordinary advance.
A batch of runs shares one round trip for the reads, one for the commits and one for the messages, and nothing else.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cachetools import LRUCache

from wavegraph import engine
from wavegraph.coordinator.budget import WIDE, Budget, Room
from wavegraph.coordinator.jobs.outbox import Relay
from wavegraph.coordinator.jobs.schedules import Scheduler
from wavegraph.coordinator.supervisor import Supervisor
from wavegraph.exceptions import RedisUnavailable, WavegraphError
from wavegraph.model import formats
from wavegraph.model.commands import BUDGET_TIMER, Command, LogFailure, Wake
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
from wavegraph.store.parts import Commit
from wavegraph.store.records import Outdated
from wavegraph.store.runs import Runs
from wavegraph.store.steps import BUSY_PAUSE, Reading, Steps, Turn
from wavegraph.values import encryption

logger = logging.getLogger("wavegraph")

_RECORDS_KEPT = 1_000
_RACES = 3
_WIDE_MAP = 500
_OVERRUN = 2
"""A batch is cut short once it has taken this many times its budget."""
_BY_PRIORITY = (True, True, True, False)
"""Every fourth turn goes to the run that has been due for longest, so that urgent runs cannot starve the others."""
_SENDS_IN_A_PORTION = 250
_HEAD_START_SECONDS = 0.5
"""An older coordinator postpones by a second even the runs that it cannot read, and may get there first each time."""


class _Step(NamedTuple):
    """A step that has been taken, and has yet to be committed."""

    turn: Turn
    commit: Commit
    reading: Reading
    commands: Sequence[Command] = ()
    is_spent: bool = True
    """It has used up its budget."""


@dataclass
class _Batch:
    """Runs that have been read together, by what has become of them."""

    waiting: deque[Turn]
    steps: list[_Step] = field(default_factory=list)
    outdated: list[Turn] = field(default_factory=list)
    """Another coordinator has committed first."""
    suspects: list[Turn] = field(default_factory=list)
    """These wait for a child of the supervisor, and come up again at the next sweep."""
    errors: dict[str, Exception] = field(default_factory=dict)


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
        self._turns_taken = 0
        self._room_for_messages, self._room_for_due = Room(budget.seconds), Room(budget.seconds)
        self._kept: LRUCache[str, Reading] = LRUCache(_RECORDS_KEPT)  # Each is used only while its revision is current.
        self._left_to_sweep: LRUCache[str, bool] = LRUCache(_RECORDS_KEPT)
        self._left_to_newer: LRUCache[str, bool] = LRUCache(_RECORDS_KEPT)

    def note_members(self, members: Sequence[Member], *, allow_rollback: bool = False) -> None:
        """Use only the features that all these processes have, so that a rolling upgrade holds no run up."""
        features = set(formats.FEATURES).intersection(*(member.features for member in members))
        self.options = replace(self.options, features=set() if allow_rollback else features)
        peers = [member for member in members if member.role == "coordinator"]
        has_older_peer = any(formats.FEATURES.difference(peer.features) for peer in peers)
        has_peer_without_key = any(set(encryption.key_ids()).difference(peer.keys) for peer in peers)
        self._steps.head_start = _HEAD_START_SECONDS if has_older_peer or has_peer_without_key else 0

    @property
    def most_messages(self) -> int:
        """How many messages `hear` should be given next."""
        return self._room_for_messages.runs

    def hear(self, *uids: str) -> None:
        """Advance the runs that messages name, except those that are left to the sweep, as two kinds of run are.

        One that has used up its budget takes turns there with others like it, so that no message waits behind them all.
        One that is refilling the window of a wide map does so with one chord, whose callback would cause the next
        advance, so the chords would keep getting smaller and more numerous.
        """
        self.advance(*(uid for uid in dict.fromkeys(uids) if not self._left_to_sweep.get(uid)))
        self._deliver()

    def advance(self, *uids: str) -> None:
        """An error of a run's own is recorded against it. An error of Redis is raised, and the runs stay due."""
        self._advance([Turn(uid) for uid in uids], self._room_for_messages)

    def sweep(self, lease: float, lost_after: float | None = None) -> float:
        """Do whatever is overdue. Returns the seconds until the next sweep."""
        for run, cause in self._supervisor.deaths() if self._supervisor else ():
            is_quarantined = self._steps.record_error(run, cause)
            log_error(self._database, run, _cannot_advance(cause, is_quarantined))
        overdue = self._steps.sweep(lease, lost_after)
        if overdue.lost:
            logger.warning("sending %d lost task(s) again", len(overdue.lost))
        self._send([*overdue.permitted, *overdue.lost])
        self.is_behind, left = False, overdue.runs
        if left:
            places = range(self._turns_taken, self._turns_taken + self._room_for_due.runs)
            turns = self._steps.take_due(_BY_PRIORITY[place % len(_BY_PRIORITY)] for place in places)
            served = self._advance(turns, self._room_for_due)
            self._turns_taken += served
            left = max(left, len(turns)) - served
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
        """Send messages together. A long batch is confirmed portion by portion, so no sweep takes it for lost."""
        for start in range(0, len(batch), _SENDS_IN_A_PORTION):
            end = start + _SENDS_IN_A_PORTION
            self._dispatch(batch[start:end])
            self._steps.note_sent(batch[start:end])
            if len(batch) > _SENDS_IN_A_PORTION:
                self._steps.confirm(first_stamp=batch[0].stamp, has_more=end < len(batch))

    def _advance(self, turns: Sequence[Turn], room: Room) -> int:
        """Advance as many of the runs as the budget allows, in order, and put the others back. Returns how many."""
        served = len(turns)
        for _ in range(_RACES):  # A coordinator that commits first may have read fewer facts, so we try again.
            for turn in turns:
                turn.earlier = self._kept.get(turn.uid)
            self._steps.read(turns, self._budget.facts)
            batch = _Batch(deque(turns))
            self._take_steps(batch, room)
            self._commit(batch)
            self._note_errors(batch.errors)
            served -= len(batch.waiting)
            if not (turns := batch.outdated):
                break
        return served

    def _take_steps(self, batch: _Batch, room: Room) -> None:
        """Step runs until one has used up its own budget, or all have used up the batch's. The others stay waiting."""
        began, is_cut_short = time.monotonic(), False
        while batch.waiting and not (is_cut_short or batch.waiting[0].is_unread):
            turn = batch.waiting.popleft()
            try:
                with self._supervisor.time_limit() if self._supervisor else nullcontext():
                    step = self._step(turn, batch)
            except Outdated:
                batch.outdated.append(turn)
            except Exception as error:
                batch.errors[turn.uid] = error
            else:
                if step:
                    batch.steps.append(step)
                    is_cut_short = step.is_spent
            is_cut_short |= time.monotonic() - began >= _OVERRUN * self._budget.seconds
        room.note(len(batch.steps), time.monotonic() - began, is_cut_short=is_cut_short or bool(batch.waiting))

    def _step(self, turn: Turn, batch: _Batch) -> _Step | None:
        reading = self._steps.reading(turn)
        if reading is None:
            return None
        if self._supervisor and self._supervisor.takes_over(turn.uid, reading.begun_ago):
            if self._supervisor.lacks_child(turn.uid, reading.begun_ago):
                batch.suspects.append(Turn(turn.uid, due=f"{reading.now + BUSY_PAUSE:.6f}"))
            return None
        if reading.part:
            return _Step(turn, reading.part, reading)
        self._kept.pop(turn.uid, None)  # The step changes the record in place, and its commit may fail.
        # A step has one topology, so a fact that may change the run's version must be the step's first. A migration
        # must also be its last, because the engine may refuse it, and the run then stays on its old version.
        facts, first = reading.facts, reading.facts[0]
        moves = [index for index, fact in enumerate(facts) if isinstance(fact, Retried | Migrated) and index]
        del facts[1 if isinstance(first, Migrated) else min(moves, default=len(facts)) :]
        run = reading.record.run
        topology = self._catalog.topology(engine.version_for(run, first))
        if self._tracer:
            self._tracer.begin(run, first.at)
        key_id = formats.CACHE in topology.features and reading.source.cipher.key_id
        options = replace(self.options, key_id=key_id) if key_id else self.options
        commands, events = engine.step(topology, reading.record, reading.facts, reading.now, options)
        commit = self._steps.prepare(reading, commands, events, may_split=formats.PARTS in self.options.features)
        if commit is None:
            raise Outdated
        is_spent = len(facts) == self._budget.facts or Wake(BUDGET_TIMER, reading.now) in commands
        return _Step(turn, commit, reading, commands, is_spent)

    def _commit(self, batch: _Batch) -> None:
        outcomes = self._steps.commit([step.commit for step in batch.steps], [*batch.waiting, *batch.suspects])
        for step, outcome in zip(batch.steps, outcomes, strict=True):
            if isinstance(outcome, Exception):
                batch.errors[step.turn.uid] = outcome
            elif step.reading.part:
                self.is_behind = True
            elif outcome is None:
                batch.outdated.append(step.turn)
            else:
                self._note_commit(step, outcome)
        self._send([send for outcome in outcomes if isinstance(outcome, list) for send in outcome])

    def _note_commit(self, step: _Step, sends: Sequence[Send]) -> None:
        uid, run = step.turn.uid, step.reading.record.run
        self.is_behind |= step.is_spent
        self._left_to_sweep[uid] = step.is_spent or _tops_up_a_wide_map(run, sends)
        for command in step.commands:
            if isinstance(command, LogFailure):
                log_failure(command, command.failure, None, is_last=command.is_last)
            self._has_posted |= isinstance(command, ToOutbox) and not command.topic.most_entries
        # The script tells a called run's parent, and a run's series.
        self._has_posted |= run.status in ENDED and (run.depth > 0 or run.series is not None)
        step.reading.record.forget_values()  # A record that is dropped stays in memory until the collector finds it.
        if run.busy:  # Sleeping runs would push the busy ones out of the cache.
            self._kept[uid] = step.reading

    def _note_errors(self, errors: Mapping[str, Exception]) -> None:
        for uid, error in errors.items():
            if isinstance(error, NewerFormat):
                if uid not in self._left_to_newer:  # The run stays due, so it comes up every second. Log it only once.
                    log_error(self._database, uid, f"is left to {error.left_to} coordinator: {error}")
                self._left_to_newer[uid] = True
            elif not isinstance(error, RedisUnavailable):
                is_quarantined = self._steps.record_error(uid, f"{type(error).__name__}: {error}")
                bug = error if is_quarantined and not isinstance(error, WavegraphError) else None
                log_error(self._database, uid, _cannot_advance(error, is_quarantined), traceback=bug)
        for error in errors.values():
            if isinstance(error, RedisUnavailable):
                raise error


def _tops_up_a_wide_map(run: RunRow, sends: Sequence[Send]) -> bool:
    return run.busy >= _WIDE_MAP and {send.priority for send in sends} == {task_priority(run.priority, bulk=True)}


def _cannot_advance(cause: object, is_quarantined: bool) -> str:
    return f"cannot be advanced{', so it has failed' if is_quarantined else ''}: {cause}"


def log_error(database: Database, uid: str, what: str, *, traceback: Exception | None = None) -> None:
    """Log an error under the id that people know the run by."""
    run_id = Runs(database).id_of(uid)
    logger.error("run %r %s", run_id or uid, what, exc_info=traceback, extra={"run_id": run_id})
