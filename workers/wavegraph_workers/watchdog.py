"""Names the node that blocks the loop of the asyncio pool, and so holds up every other node on the worker."""

from __future__ import annotations

import asyncio
import inspect
import logging
import sys
import threading
import time
import traceback
from types import FrameType

from wavegraph.model.text import full_name
from wavegraph.nodes.context import POSITION

logger = logging.getLogger("wavegraph")

BLOCKED_SECONDS = 1
_REMINDER_SECONDS = 60


class Watchdog:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread_id = 0
        self._quiet_until: dict[str, float] = {}
        """By the place in the code, so that a map of blocking items does not fill the log."""

    def start(self) -> None:
        self._loop.call_soon_threadsafe(self._start_thread)

    def _start_thread(self) -> None:
        self._thread_id = threading.get_ident()
        threading.Thread(target=self._watch, name="wavegraph-watchdog", daemon=True).start()

    def _watch(self) -> None:
        """A loop that is only busy moves from callback to callback. A blocked one is found in the same one again."""
        callback, since = None, 0.0
        while True:
            time.sleep(BLOCKED_SECONDS / 2)
            if (current := self._callback()) is not callback:
                callback, since = current, time.monotonic()
            elif callback and time.monotonic() - since >= BLOCKED_SECONDS:
                self._warn(callback)

    def _stack(self) -> list[FrameType]:
        """The frames of the loop's thread, from the innermost outwards."""
        return [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._thread_id])]

    def _callback(self) -> asyncio.Handle | None:
        """What the loop is running. asyncio has no public way to tell, and each step of a task is a new callback."""
        frames = [frame for frame in self._stack() if frame.f_code is asyncio.Handle._run.__code__]
        return frames[-1].f_locals.get("self") if frames else None

    def _warn(self, callback: asyncio.Handle) -> None:
        stack = self._stack()
        frame = next((each for each in stack if each.f_code.co_flags & inspect.CO_COROUTINE), stack[0])
        place, now = f"{frame.f_code.co_filename}, line {frame.f_lineno}", time.monotonic()
        if self._callback() is not callback or now < self._quiet_until.get(place, 0):
            return
        self._quiet_until[place] = now + _REMINDER_SECONDS
        culprit, fields = "code outside any node", {}
        if position := callback._context.get(POSITION):  # type: ignore[attr-defined]
            task = position.execution.task
            culprit = f"{full_name(task.path, task.node, task.item)!r} of run {task.run_id!r}"
            fields = {"run_id": task.run_id, "node": full_name(task.path, task.node)}
        logger.warning(
            "%s has blocked the event loop for over %g s (%s), and the worker's other nodes wait for it. "
            "Give blocking calls to ctx.astep or asyncio.to_thread, or make the node a plain function.",
            *(culprit, BLOCKED_SECONDS, place),
            extra=fields,
        )
