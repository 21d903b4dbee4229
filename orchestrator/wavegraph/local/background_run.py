"""Runs a driver on its own thread for an async caller. Async nodes run on the caller's event loop."""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import logging
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeAlias

from wavegraph.exceptions import CheckpointConflictError, InvalidInput
from wavegraph.local.checkpoint import RunCheckpoint
from wavegraph.local.driver import GRACE, Driver
from wavegraph.local.event_buffer import EventBuffer
from wavegraph.local.mailbox import Mailbox
from wavegraph.local.opened_run import OpenedRun
from wavegraph.model.events import GraphStreamEvent, Plugin
from wavegraph.model.rows import ENDED
from wavegraph.model.state import State
from wavegraph.nodes.calls import TASKS
from wavegraph.nodes.django_db import close_own
from wavegraph.nodes.program import Program
from wavegraph.observe.plugins import check_plugins
from wavegraph.values.record import Record
from wavegraph.values.views import with_values

logger = logging.getLogger("wavegraph")

Opener: TypeAlias = AbstractContextManager[tuple[Program, OpenedRun, RunCheckpoint | None]]
"""Entered on the driver's thread, since loading a checkpoint blocks."""

_LIVE: set[BackgroundRun] = set()
_EXIT_TIMEOUT = 10


class BackgroundRun:
    """One run. Call either `result` or `stream`, once."""

    def __init__(self, thread_id: str, opener: Opener, plugins: Iterable[Plugin]) -> None:
        self._thread_id = thread_id
        self._opener = opener
        self._plugins = check_plugins(plugins)
        self._mailbox = Mailbox()
        self._buffer: EventBuffer | None = None
        self._after: int | None = None
        self._uid: str | None = None
        self._driver: Driver | None = None
        self._outcome: Future[State] = Future()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()

    async def result(self) -> State:
        self._start()
        try:
            await self._until(self._outcome.done)
            return self._outcome.result()
        finally:
            await self._close()

    def stream(self, after: int | None = None) -> AsyncGenerator[GraphStreamEvent, None]:
        self._buffer, self._after = EventBuffer(self._wake, self._mailbox.wake), after
        events = self._events(self._buffer)
        # After a `break`, asyncio closes the generator only some turns later, by when the caller may have resumed.
        weakref.finalize(events, self._mailbox.stop)
        return events

    async def _events(self, buffer: EventBuffer) -> AsyncGenerator[GraphStreamEvent, None]:
        self._start()
        try:
            while True:
                self._changed.clear()
                has_ended = self._outcome.done()
                while event := buffer.next():
                    yield event
                if has_ended:
                    break
                await self._changed.wait()
            self._outcome.result()
        finally:
            await self._close()

    def _start(self) -> None:
        self._loop = asyncio.get_running_loop()
        stopping = [
            other for other in list(_LIVE) if other._thread_id == self._thread_id and other._mailbox.is_stopping
        ]
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=[self._work, stopping], name="wavegraph-driver", daemon=True)
        _LIVE.add(self)
        try:
            self._thread.start()
        except RuntimeError:  # the system has no more threads
            _LIVE.discard(self)
            raise

    async def _close(self) -> None:
        self._mailbox.stop()
        await self._until(lambda: self not in _LIVE)
        self._thread.join()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=GRACE)
        if self._driver:
            self._driver.warn_if_unresumable(stacklevel=5)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()
            self._changed.clear()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # the loop has been closed
            self._loop.call_soon_threadsafe(self._changed.set)

    def _work(self, stopping: list[BackgroundRun]) -> None:
        TASKS.set(self._tasks)
        try:
            while stopping:  # earlier drivers of this thread id must make their last saves before this one loads
                stopping.pop()._thread.join()
            with self._opener as (program, opened, checkpoint):
                if self._buffer and checkpoint:
                    self._replay_unread(self._buffer, opened, checkpoint)
                self._driver = driver = Driver(
                    program,
                    opened,
                    checkpoint,
                    self._plugins,
                    loop=self._loop,
                    mailbox=self._mailbox,
                    buffer=self._buffer,
                )
                driver.drive()
                try:
                    self._outcome.set_result({} if self._mailbox.is_stopping else driver.result())
                except Exception as error:  # a `StateCollision`; the reader's position is still saved
                    self._outcome.set_exception(error)
                self._wake()
                if self._buffer and checkpoint:
                    self._save_read_position(self._buffer, opened.record, checkpoint)
        except BaseException as error:
            if self._mailbox.is_stopping:
                logger.warning("the last save of the thread %r failed: %s", self._thread_id, error)
            if not self._outcome.done():
                self._outcome.set_exception(error)
        finally:
            close_own()  # which a plugin or a validator may have opened
            _LIVE.discard(self)
            self._wake()

    def _replay_unread(self, buffer: EventBuffer, opened: OpenedRun, checkpoint: RunCheckpoint) -> None:
        """Put the events that the previous reader did not get into the buffer."""
        run = opened.record.run
        kept_after = checkpoint.unread[0].seq - 1 if checkpoint.unread else run.seq
        if self._after is not None and not (type(self._after) is int and kept_after <= self._after <= run.seq):
            raise InvalidInput(
                f"after must be from {kept_after} to {run.seq}, not {self._after!r}: "
                "earlier events have been read and are not kept, and later ones have not happened"
            )
        # That reader may still be in this process, and further on than the checkpoint says.
        shown = [other._buffer.shown for other in list(_LIVE) if other._buffer and other._uid == run.uid]
        self._uid = run.uid
        buffer.read = buffer.shown = min(max([kept_after, *shown]), run.seq) if self._after is None else self._after
        unread = buffer.unread(checkpoint.unread)
        if unread and run.status in ENDED:  # the caller has not seen the run fail, so this resume is no retry
            opened.facts.clear()
        buffer.add([with_values(event, opened.record) for event in unread])

    def _save_read_position(self, buffer: EventBuffer, record: Record, checkpoint: RunCheckpoint) -> None:
        """Wait until the reader closes the stream, and save how far it read."""
        while not self._mailbox.is_stopping:
            self._mailbox.take()
        buffer.read = buffer.shown
        with suppress(CheckpointConflictError):  # another driver has resumed the run already
            checkpoint.save(record, buffer.unread(checkpoint.unread))


@atexit.register
def _stop_all() -> None:
    for background in list(_LIVE):
        background._mailbox.stop()
    for background in list(_LIVE):
        background._thread.join(_EXIT_TIMEOUT)


os.register_at_fork(after_in_child=_LIVE.clear)
