"""Child runs in one process. Each has a driver on a thread of its own, and its checkpoint is a row of its parent's."""

from __future__ import annotations

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from wavegraph import engine
from wavegraph.checkpoints import document
from wavegraph.checkpoints.protocol import Checkpoint
from wavegraph.engine.recovery import compatibility
from wavegraph.exceptions import InvalidInput, WavegraphError
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.clock import Clock
from wavegraph.local.mailbox import Mailbox, Message
from wavegraph.local.opened_run import OpenedRun
from wavegraph.model.facts import Cancelled, Fact, Recovered
from wavegraph.model.rows import SavedChild
from wavegraph.model.state import State
from wavegraph.nodes.inputs import private_values
from wavegraph.nodes.program import Program
from wavegraph.values.children import ChildCall, Reply
from wavegraph.values.record import Record

if TYPE_CHECKING:
    from wavegraph.local.driver import Driver

_NO_SPAWN = "a spawned run outlives its parent, so ctx.spawn needs a cluster. In one process, use ctx.call."
_NO_ANSWER = "nobody can answer or signal a child run in one process. Use a subgraph, or a cluster"


class _ParentStopped(BaseException):
    """Unwinds a child's driver, whose saves have nowhere to go."""


class _Child(Clock):
    """One turn of a child's driver. To that driver it is the clock and the checkpointer, and both are the parent's."""

    def __init__(self, owner: Children, parent: Mailbox, call: ChildCall, text: str | None) -> None:
        self.call = call
        self.mailbox = Mailbox(self)
        self.thread: threading.Thread | None = None
        self.idle_due = 0.0
        """Until this time, no node of the child or of its own children runs."""
        self._owner = owner
        self._parent = parent
        self._text = text
        self._lock = threading.Lock()

    def now(self) -> float:
        return self._parent.clock.now()

    def idle_until(self, due: float) -> None:
        with self._lock:
            self.idle_due = due if self.mailbox.is_empty else 0
        self._parent.wake()

    def cancel(self) -> None:
        with self._lock:
            self.idle_due = 0
            self.mailbox.put(Message(Cancelled(), {}))

    def load(self, thread_id: str) -> Checkpoint | None:
        return None if self._text is None else Checkpoint(self._text, "")

    def save(self, thread_id: str, text: str, expected: str | None) -> str:
        self._owner.send(self, text)
        return ""


class Children:
    """The children of one run. All but `send` and `_drive` is called on the thread of that run's driver."""

    def __init__(
        self,
        program: Program,
        record: Record,
        private: dict[str, Any],
        mailbox: Mailbox,
        new_driver: Callable[..., Driver],
        *,
        is_durable: bool,
    ) -> None:
        self.running: dict[str, _Child] = {}
        """By the id of the parent's wait."""
        self._program = program
        self._record = record
        self._private = private
        self._mailbox = mailbox
        self._new_driver = new_driver
        self._is_durable = is_durable
        self._news: queue.SimpleQueue[tuple[_Child, str | Reply | BaseException, Future[None]]] = queue.SimpleQueue()
        self._closed: Future[None] = Future()

    def reconcile(self, wait_id: str) -> None:
        """Start or resume the child if its wait is open, and cancel it if not."""
        waiting, child = self._record.waits[wait_id], self.running.get(wait_id)
        if child and waiting.closed is not None:
            child.cancel()
        elif not child and waiting.closed is None and not self._mailbox.is_stopping:
            self._start(ChildCall(self._record, replace(waiting)))

    def idle_due(self) -> float | None:
        """The next timer of any child, or `None` while one has something to do. Only then may a clock skip."""
        due = min((child.idle_due for child in self.running.values()), default=math.inf)
        return due if due > self._mailbox.clock.now() else None

    def wake_overdue(self) -> None:
        """Wake the children whose timer the clock has skipped to."""
        for child in self.running.values():
            if 0 < child.idle_due <= self._mailbox.clock.now():
                child.mailbox.wake()

    def send(self, child: _Child, news: str | Reply | BaseException) -> None:
        """Give the parent's driver a child's checkpoint or its end. Only a checkpoint waits for the parent's save."""
        saved: Future[None] = Future()
        self._news.put((child, news, saved))
        self._mailbox.wake()
        if isinstance(news, str):
            wait([saved, self._closed], return_when=FIRST_COMPLETED)
            if not saved.done():
                raise _ParentStopped

    @contextmanager
    def facts(self) -> Iterator[list[Fact]]:
        """Put what the children have sent into the record. The caller steps on the facts, and saves."""
        sent = [self._news.get() for _ in range(self._news.qsize())]
        replies: list[Reply] = []
        for child, news, _ in sent:
            if isinstance(news, BaseException):
                raise news
            if isinstance(news, str):
                call = child.call
                self._record.children[call.ask.id] = SavedChild(self._record.put_text(news), call.wait.openings)
            else:
                replies.append(news)
                self._record.put_stored(news.values)
                del self.running[news.fact.wait]
                if not news.fact.is_error and self._record.waits[news.fact.wait].closed is None:
                    del self._record.children[news.fact.wait]
        yield [reply.fact for reply in replies]
        for _, _, saved in sent:
            saved.set_result(None)
        for reply in replies:  # Its wait may have been opened again while the child was being cancelled.
            self.reconcile(reply.fact.wait)

    def close(self, grace: float) -> None:
        """Stop the children that still run. Their last saved state stands."""
        if not self._closed.done():
            self._closed.set_result(None)
        for child in self.running.values():
            child.mailbox.stop()
        deadline = time.monotonic() + grace
        for thread in filter(None, (child.thread for child in self.running.values())):
            thread.join(max(deadline - time.monotonic(), 0))

    def _start(self, call: ChildCall) -> None:
        saved = self._record.children.peek(call.ask.id)
        text = self._record.text(saved.checkpoint) if saved else None
        child = self.running[call.ask.id] = _Child(self, self._mailbox, call, text)
        checkpoint = RunCheckpoint(child, "", f"the child run {call.ask.run_id!r}")
        try:
            program = self._program_of(call)
            opened = self._open(call, program, checkpoint, is_retry=bool(saved and saved.opening < call.wait.openings))
        except WavegraphError as error:
            self.send(child, call.failed("failed", str(error)) if saved else call.refused(error))
            return
        driver = self._new_driver(program, opened, checkpoint if self._is_durable else None, mailbox=child.mailbox)
        arguments = (self._drive, child, driver, opened.record, checkpoint)
        thread = threading.Thread(target=copy_context().run, args=arguments, name="wavegraph-child", daemon=True)
        thread.start()
        child.thread = thread

    def _program_of(self, call: ChildCall) -> Program:
        ask, callees = call.ask, self._program.callees
        assert callees
        if ask.kind == "spawn" and not callees.may_spawn:
            raise InvalidInput(_NO_SPAWN)
        return replace(callees.find(ask.graph, self._private.get(ask.program_handle), self._program), callees=callees)

    def _open(self, call: ChildCall, program: Program, checkpoint: RunCheckpoint, *, is_retry: bool) -> OpenedRun:
        private: State = private_values(call.ask.private, self._private)
        if (record := checkpoint.load()) is None:
            record, submitted = call.new_run(program.topology, private)
            return OpenedRun(record, [submitted], private)
        if record.run.status == "done":
            return OpenedRun(record, [], private)
        try:
            retried = compatibility.retry_fact(program.topology, record, private, turns=is_retry)
        except compatibility.Incompatible as obstacles:
            raise InvalidInput(f"it cannot go on, because {obstacles}") from None
        return OpenedRun(record, [Recovered(is_new_driver=True), retried], private)

    def _drive(self, child: _Child, driver: Driver, record: Record, checkpoint: RunCheckpoint) -> None:
        try:
            driver.drive()
            if not self._is_durable:  # The parent's next attempt goes on from here.
                checkpoint.save(record)
            self.send(child, _reply(child.call, record))
        except BaseException as error:  # The parent's driver raises it, unless that has stopped.
            self.send(child, error)


def _reply(call: ChildCall, record: Record) -> Reply:
    if call.ask.kind == "spawn":
        return call.started()
    if record.run.status == "paused":
        return call.failed("paused", _NO_ANSWER)
    try:
        return call.ended(engine.result(record), record.root.stalls)
    except WavegraphError as error:
        return call.failed("failed", str(error))


def saved_children(record: Record) -> list[Record]:
    """The records of the children that a checkpoint holds."""
    return [document.read(record.text(saved.checkpoint)) for saved in record.every(record.children)]
