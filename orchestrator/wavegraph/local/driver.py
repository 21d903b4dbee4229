"""The loop that drives a run in one process: step, save, publish the events, carry out the commands, and wait."""

from __future__ import annotations

import asyncio
import math
import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from wavegraph import engine
from wavegraph.blobs.access import Blobs, LocalBlobs
from wavegraph.checkpoints.memory import MemoryCheckpointer
from wavegraph.exceptions import WavegraphWarning
from wavegraph.local.cache import TaskCache
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.children import Children
from wavegraph.local.event_buffer import EventBuffer
from wavegraph.local.limiter import TaskLimiter
from wavegraph.local.mailbox import Mailbox, Message
from wavegraph.local.opened_run import OpenedRun
from wavegraph.local.pruner import Pruner
from wavegraph.model.commands import Command, LogFailure, Start, Stop, Task, Wake
from wavegraph.model.events import GraphStreamEvent, Plugin
from wavegraph.model.facts import Fact, Failed, Outcome, Revoked, Started, Woke
from wavegraph.model.formats import HELD_WAVES, SEGMENTS
from wavegraph.model.outbox import SPANS, Link, ToOutbox
from wavegraph.model.spans import Span
from wavegraph.model.state import State
from wavegraph.nodes.calls import spare_loop
from wavegraph.nodes.django_db import close_idle, warn_if_in_transaction
from wavegraph.nodes.failure_log import log_failure
from wavegraph.nodes.inputs import Inputs, private_values
from wavegraph.nodes.local_cache import LocalCache
from wavegraph.nodes.program import Program
from wavegraph.nodes.threads import in_thread
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.observe.plugins import notify
from wavegraph.observe.tracing import tracer
from wavegraph.settings import Settings, bounds
from wavegraph.values.views import with_values

GRACE = 1
"""Seconds that a stopping driver gives plain nodes to finish, and then any node to unwind."""
_SAVE_READ_POSITION_SECONDS = 0.25
_LONGEST_WAIT = 60
"""Seconds between looks at the clock. A wait does not count the time for which the machine is suspended."""


class Driver:
    """Takes every step of one run, on the thread that calls `run` or `drive`."""

    def __init__(
        self,
        program: Program,
        opened: OpenedRun,
        checkpoint: RunCheckpoint | None,
        plugins: Sequence[Plugin] = (),
        *,
        loop: asyncio.AbstractEventLoop | None = None,
        mailbox: Mailbox | None = None,
        buffer: EventBuffer | None = None,
        cache: LocalCache | None = None,
        blobs: Blobs | None = None,
    ) -> None:
        self._program = program
        self._opened = opened
        self._record = opened.record
        self._private = dict(opened.private)
        self._checkpoint = checkpoint
        self._plugins = plugins
        self._loop = loop or spare_loop()
        self._mailbox = mailbox or Mailbox()
        self._clock = self._mailbox.clock
        self._buffer = buffer
        # A checkpoint that outlasts the process must not refer to blobs in a folder that does not.
        is_kept = checkpoint and not isinstance(checkpoint.checkpointer, MemoryCheckpointer)
        self._blobs = blobs or (Blobs() if is_kept else LocalBlobs())
        self._options = engine.StepOptions(bounds().max_value_bytes, {HELD_WAVES})
        if program.topology.undoable:  # Nothing else in one process keeps old states, or depends on the lease.
            features, lease_seconds = {HELD_WAVES, SEGMENTS}, Settings.read().lease_seconds
            self._options = replace(self._options, features=features, lease_seconds=lease_seconds)
        self._tracer = tracer()
        self._pruner = Pruner(self._record, self._private)
        self._limiter = TaskLimiter()
        cache = cache or program.cache
        self._cache = TaskCache(cache, self._clock)
        self._children = Children(
            program,
            self._record,
            self._private,
            self._mailbox,
            partial(Driver, loop=self._loop, cache=cache, blobs=self._blobs),
            is_durable=bool(checkpoint),
        )
        self._visits: dict[int, Visit] = {}
        self._unwinding: dict[int, float] = {}
        """The visits that were stopped and have yet to end, each with the monotonic time at which its grace ends."""
        self._celery_calls: set[int] = set()
        self._timers: dict[str, float] = {}

    def run(self) -> State:
        """Drive the run, and return its result."""
        warn_if_in_transaction(stacklevel=4)
        self.drive()
        self.warn_if_unresumable(stacklevel=4)
        return self.result()

    def drive(self) -> None:
        """Step until the run ends, pauses or is asked to stop. If this raises, the last checkpoint stands."""
        try:
            if self._tracer:
                self._tracer.begin(self._record.run, self._clock.now())
            if self._opened.facts:
                self._apply(self._opened.facts)
            while not self._mailbox.is_stopping and self._has_work():
                self._handle(self._receive())
            if self._mailbox.is_stopping:
                self._save_last_results()
        finally:
            self._close()
            close_idle()
        if self._mailbox.is_stopping:
            self._wait_for_threads()

    def result(self) -> State:
        given = {name: name for name in self._record.run.private}
        private = private_values({**given, **self._record.refs(self._record.root.state)}, self._private)
        return engine.result(self._record) | private

    def warn_if_unresumable(self, stacklevel: int) -> None:
        if self._record.run.status == "paused" and not self._checkpoint:
            awaited = "a question" if self._record.run.questions else "a signal"
            problem = f"has paused for {awaited}, and cannot be resumed: it has no checkpoint. Run it with one."
            warnings.warn(f"{self._record.run.graph!r} {problem}", WavegraphWarning, stacklevel)

    def _has_work(self) -> bool:
        """A run that has ended still waits for its cancelled children, and tries once to revoke its Celery tasks."""
        return self._record.run.status == "running" or bool(
            self._children.running or self._celery_calls or self._overdue()
        )

    def _save_last_results(self) -> None:
        """Cancel the async nodes. Plain ones cannot be cancelled, so save the results of those that finish soon."""
        for visit in self._visits.values():
            if not visit.is_plain:
                visit.stop()
        for messages in self._during_grace(self._visits):
            self._handle(messages)

    def _close(self) -> None:
        """Tell the nodes that are still running to stop."""
        self._mailbox.close()
        self._limiter.close()
        self._cache.close()
        for visit in self._visits.values():
            visit.stop()
        self._children.close(GRACE)

    def _wait_for_threads(self) -> None:
        """Give the plain nodes that were told to stop some time to unwind."""
        running = {task_id for task_id, visit in self._visits.items() if visit.is_plain}
        for messages in self._during_grace(running):
            running.difference_update(each.fact.task_id for each in messages if isinstance(each.fact, Outcome))

    def _during_grace(self, task_ids: Collection[int]) -> Iterator[list[Message]]:
        """Yield the messages that arrive, until the caller has emptied `task_ids` or the grace period ends."""
        deadline = time.monotonic() + GRACE
        while task_ids and (left := deadline - time.monotonic()) > 0:
            yield self._mailbox.take(left)

    def _receive(self) -> list[Message]:
        """Wait for messages, or until a step is due without any. Wait longer if a stream's reader is far behind."""
        due, pause = min(self._timers.values(), default=math.inf), self._limiter.next_poll - time.time()
        pause = min(pause, self._cache.pause)
        self._unwinding = {task_id: end for task_id, end in self._unwinding.items() if end > time.monotonic()}
        if self._unwinding:
            pause = min(pause, GRACE)
        if not self._visits and pause == math.inf and (theirs := self._children.idle_due()):
            self._clock.idle_until(min(due, theirs))
        self._children.wake_overdue()
        timeout = min(due - self._clock.now(), pause, _LONGEST_WAIT)
        if self._buffer and self._checkpoint and self._checkpoint.unread:
            timeout = min(timeout, _SAVE_READ_POSITION_SECONDS)
        messages = self._mailbox.take(timeout)
        if self._buffer and self._buffer.is_full:
            latest = messages
            # The reader cannot catch up while a node blocks its loop.
            while not (self._buffer.is_low or self._mailbox.is_stopping or any(each.blocks_loop for each in latest)):
                latest = self._mailbox.take()
                messages += latest
        return messages

    def _overdue(self) -> list[str]:
        now = self._clock.now()
        return sorted((timer for timer, due in self._timers.items() if due <= now), key=self._timers.__getitem__)

    def _handle(self, messages: list[Message]) -> None:
        """Take one step on these messages and on the timers that are due, and then acknowledge the messages."""
        self._mailbox.reset_backpressure()
        facts: list[Fact] = []
        for message in messages:
            self._record.values.update(message.values)
            self._private.update(message.private)
            if not (self._mailbox.is_stopping and isinstance(message.fact, Failed)):  # being stopped is no failure
                facts.append(message.fact)
        for timer in self._overdue():
            del self._timers[timer]
            facts.append(Woke(timer=timer))
        with self._children.facts() as reported:
            self._apply(reported + facts)
        for message in messages:
            if message.ack:
                message.ack.set_result(message.fact.task_id in self._visits)
            elif isinstance(message.fact, Outcome):
                self._visits.pop(message.fact.task_id, None)
                self._unwinding.pop(message.fact.task_id, None)
                self._celery_calls.discard(message.fact.task_id)

    def _apply(self, facts: Sequence[Fact]) -> None:
        commands, events = self._step(facts)
        tasks, others = self._split(commands)
        # A stopping driver starts nothing. The tasks stay queued in the record, for a resume.
        tasks = [] if self._mailbox.is_stopping else self._limiter.admit(self._cache.admit(tasks))
        try:
            if tasks:  # record their starts now, so that one save covers both steps
                timers, starts = self._step([Started(work=task.work, task_id=task.id) for task in tasks])
                others += timers
                events += starts
            self._save(events)
            self._publish(events)
            for command in others:
                self._carry_out(command)
            for task in tasks:
                self._launch(task)
        except BaseException:
            for task in tasks:
                if task.id not in self._visits:
                    self._limiter.release(task)
            raise
        self._pruner.after_step(self._checkpoint.unread if self._checkpoint else ())

    def _step(self, facts: Sequence[Fact]) -> tuple[list[Command], list[GraphStreamEvent]]:
        return engine.step(self._program.topology, self._record, facts, self._clock.now(), self._options)

    def _split(self, commands: list[Command]) -> tuple[Iterable[Task], list[Command]]:
        """Return the tasks to start, and the other commands. A task that is stopped before it starts is dropped."""
        tasks: dict[int, Task] = {}
        others: list[Command] = []
        for command in commands:
            if isinstance(command, Start):
                tasks[command.task.id] = command.task
                continue
            others.append(command)
            if isinstance(command, Stop):
                tasks.pop(command.task_id, None)
                self._limiter.withdraw(command.task_id)
                self._cache.withdraw(command.task_id)
        return tasks.values(), others

    def _save(self, events: list[GraphStreamEvent]) -> None:
        if self._checkpoint:
            unread = self._buffer.unread([*self._checkpoint.unread, *events]) if self._buffer else []
            self._checkpoint.save(self._record, unread)

    def _publish(self, events: list[GraphStreamEvent]) -> None:
        """Give the events to the plugins and the stream. Their values are decoded only if someone reads them."""
        if self._plugins:
            for event in events:
                notify(self._plugins, with_values(event, self._record))
        if self._buffer and events:
            self._buffer.add([with_values(event, self._record) for event in events])

    def _carry_out(self, command: Command) -> None:
        match command:
            case Stop(task_id) if task_id in self._visits:
                self._visits.pop(task_id).stop()
                self._unwinding[task_id] = time.monotonic() + GRACE
            case Stop(task_id, awaited=True):  # It is not running, so no outcome will come.
                self._mailbox.put(Message(Revoked(task_id=task_id), {}))
            case Stop(task_id):
                self._celery_calls.discard(task_id)
            case ToOutbox(topic, Span() as span) if topic is SPANS and self._tracer:
                self._tracer.hand_over([span])
            case ToOutbox(_, Link(_, wait_id)):
                self._children.reconcile(wait_id)
            case LogFailure():
                log_failure(command, command.failure, None, is_last=command.is_last)
            case Wake(timer, None):
                self._timers.pop(timer, None)
            case Wake(timer, float(due)):
                self._timers[timer] = due

    def _launch(self, task: Task) -> None:
        if task.celery_call:
            self._launch_celery_call(task)
            return
        inputs = Inputs.read(task, self._record.refs(task.snapshot), self._record, self._private)
        entry = self._cache.entries.get(task.id)
        visit = Visit(self._program, task, inputs, self._mailbox, self._loop, cache=entry, blobs=self._blobs)
        try:
            visit.start(partial(self._deliver, task))
            self._visits[task.id] = visit
        except BaseException:  # Ctrl-C can arrive when the node is already running
            visit.stop()
            raise

    def _launch_celery_call(self, task: Task) -> None:
        from wavegraph.nodes.celery_calls import make_call  # Celery is slow to import

        secrets = list(self._private.values())
        in_thread(partial(make_call, task, lambda: secrets)).add_done_callback(
            lambda done: self._deliver(task, done.result())
        )
        self._celery_calls.add(task.id)

    def _deliver(self, task: Task, delivery: Delivery) -> None:
        self._limiter.release(task)
        self._cache.release(task.id)
        self._mailbox.put(Message(delivery.outcome, delivery.values, delivery.private))
