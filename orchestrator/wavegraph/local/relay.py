"""A run with no thread of its own: its steps are taken wherever its nodes have just been.

Waking another thread costs as much as a step does, and `Driver.drive` does it twice for each node of a chain.
"""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from wavegraph.local.alarm import Alarm
from wavegraph.local.driver import GRACE, Driver
from wavegraph.local.inbox import Inbox
from wavegraph.local.opening import Opening
from wavegraph.model.events import Plugin
from wavegraph.model.values import State
from wavegraph.nodes import threads
from wavegraph.nodes.calling import TASKS
from wavegraph.nodes.program import Program
from wavegraph.observe.tracing import tracer


def can_relay(checkpointer: object, plugins: Sequence[Plugin]) -> bool:
    """Whether a step is all our own code. Any other may block, or belong to one thread."""
    return checkpointer is None and not plugins and tracer() is None


class Relay:
    """Use `run` or `arun`, once."""

    def __init__(self, program: Program, opening: Opening, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._inbox = Inbox(bell=self._ring)
        self._driver = Driver(program, opening, None, loop=loop, inbox=self._inbox)
        self._alarm = Alarm(self._inbox.nudge)
        self._context = contextvars.copy_context()
        self._turn = threading.Lock()
        """Held through each step, and for good after the last."""
        self._over: Future[BaseException | None] = Future()
        """Done after the last step, with what that raised."""
        self._over.set_running_or_notify_cancel()

    def run(self) -> State:
        try:
            self._take_turn(self._driver.begin)
            error = self._over.result()
        except BaseException:  # Ctrl-C, which waits for no node
            self._inbox.stop()
            self._over.result()
            self._driver.close()
            raise
        if error:
            raise error
        return self._driver.result()

    async def arun(self) -> State:
        tasks: set[asyncio.Task[Any]] = set()
        self._context.run(TASKS.set, tasks)
        try:
            self._take_turn(self._driver.begin)
            error = await asyncio.wrap_future(self._over)
        except BaseException:
            self._inbox.stop()
            await asyncio.wrap_future(threads.in_thread(self._wind_down))
            raise
        finally:
            if tasks:
                await asyncio.wait(tasks, timeout=GRACE)
        if error:
            raise error
        return self._driver.result()

    def _wind_down(self) -> None:
        if not self._over.result():
            self._driver.wind_down()

    def _ring(self, has_ended: bool) -> None:
        if not has_ended:  # a node in mid-call may be blocking its loop, or near the end of its stack
            threads.soon(self._answer)
        elif self._driver.visits <= 1:
            self._answer()
        elif loop := asyncio._get_running_loop():  # behind the nodes that are about to run, so one step hears of all
            loop.call_soon(self._answer)
        else:
            threads.soon(self._answer)

    def _answer(self) -> None:
        if self._inbox.has_news:
            self._take_turn(self._step)

    def _step(self) -> None:
        self._driver.take(self._inbox.take(0))

    def _take_turn(self, step: Callable[[], None]) -> None:
        if not self._turn.acquire(blocking=False):
            return  # whoever has it looks at the inbox afterwards
        try:
            self._context.run(step)
            if is_going := self._driver.is_going:
                self._alarm.ring_by(self._driver.due)
        except BaseException as error:
            self._end(error)
            return
        if not is_going:
            self._end(None)
            return
        self._turn.release()
        if self._inbox.has_news:
            threads.soon(self._answer)

    def _end(self, error: BaseException | None) -> None:
        self._alarm.close()
        if error or not self._inbox.is_stopping:  # or else it is for whoever stopped it
            self._driver.close()
        self._over.set_result(error)
