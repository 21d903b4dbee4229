"""A run with no thread of its own: each step is taken by the thread that a node has just left, or by any that is free.

Waking another thread costs as much as a step does, and `Driver.drive` does it twice for each node of a chain.
"""

from __future__ import annotations

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from wavegraph.local.alarm import Alarm
from wavegraph.local.driver import GRACE, Driver
from wavegraph.local.mailbox import Mailbox
from wavegraph.local.opened_run import OpenedRun
from wavegraph.model.events import Plugin
from wavegraph.model.state import State
from wavegraph.nodes import threads
from wavegraph.nodes.calls import TASKS, spare_loop
from wavegraph.nodes.program import Program
from wavegraph.observe.tracing import tracer

_AWAITED: set[Relay] = set()


def can_relay(checkpointer: object, plugins: Sequence[Plugin]) -> bool:
    """Whether a step is all our own code. Any other may block, or belong to one thread."""
    return checkpointer is None and not plugins and tracer() is None


class Relay:
    """Use `run` or `arun`, once. The caller's thread takes no step, so neither a signal nor a loop can hold one up."""

    _driver: Driver

    def __init__(self, program: Program, opener: Callable[[], OpenedRun]) -> None:
        self._program = program
        self._opener = opener
        self._mailbox = Mailbox(on_news=self._ask_for_a_step)
        self._alarm = Alarm(self._mailbox.wake)
        self._context = contextvars.copy_context()
        self._gives_grace = False
        self._turn = threading.Lock()
        """Held through each step, and also before the first and after the last."""
        self._turn.acquire()
        self._over: Future[BaseException | None] = Future()
        """Done once nothing more will happen, with what went wrong."""
        self._over.set_running_or_notify_cancel()

    def run(self) -> State:
        try:
            threads.start(partial(self._open, spare_loop()))
            error = self._over.result()
        except BaseException:
            self._stop()
            wait([self._over], GRACE)  # for the nodes to be told, and not for them to end
            raise
        if error:
            raise error
        return self._driver.result()

    async def arun(self) -> State:
        tasks: set[asyncio.Task[Any]] = set()
        self._context.run(TASKS.set, tasks)
        self._gives_grace = True
        try:
            _AWAITED.add(self)
            threads.start(partial(self._open, asyncio.get_running_loop()))
            error = await self._settled(tasks)
        except asyncio.CancelledError:
            self._stop()
            await self._settled(tasks)
            raise
        finally:
            self._stop()
            _AWAITED.discard(self)
        if error:
            raise error
        return self._driver.result()

    async def _settled(self, tasks: set[asyncio.Task[Any]]) -> BaseException | None:
        error = await asyncio.wrap_future(self._over)
        if tasks:
            await asyncio.wait(tasks, timeout=GRACE)
        return error

    def _stop(self) -> None:
        if not self._over.done():
            self._mailbox.stop()

    def _open(self, loop: asyncio.AbstractEventLoop | None) -> threads.Act:
        try:
            self._driver = Driver(self._program, self._opener(), None, loop=loop, mailbox=self._mailbox)
        except BaseException as error:
            return partial(self._over.set_result, error)
        return partial(self._take_turn, self._driver.begin)

    def _ask_for_a_step(self) -> None:
        """A stop goes ahead of the nodes that are queued, so that they never start."""
        threads.soon(self._answer, first=self._mailbox.is_stopping)

    def _answer(self) -> None:
        if self._mailbox.has_news and self._turn.acquire(blocking=False):  # or else its holder looks, afterwards
            self._take_turn(self._step)

    def _step(self) -> None:
        self._driver.take(self._mailbox.take(0))

    def _take_turn(self, step: Callable[[], None]) -> None:
        try:
            self._context.run(step)
            if is_going := self._driver.is_going:
                self._alarm.ring_by(self._driver.due)
            elif self._mailbox.is_stopping and self._gives_grace:
                threads.in_thread(self._driver.wind_down).add_done_callback(lambda done: self._end(done.exception()))
                return
        except BaseException as error:
            self._end(error)
            return
        if not is_going:
            self._end(None)
            return
        self._turn.release()
        if self._mailbox.has_news:
            self._ask_for_a_step()

    def _end(self, error: BaseException | None) -> None:
        self._alarm.close()
        self._driver.close()
        self._over.set_result(error)


@atexit.register
def _leave_all() -> None:
    relays = list(_AWAITED)
    for relay in relays:
        relay._stop()
    wait([relay._over for relay in relays], timeout=3 * GRACE)


os.register_at_fork(after_in_child=_AWAITED.clear)
