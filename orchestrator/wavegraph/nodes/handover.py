"""Hands calls and results from other threads to an event loop, waking it once for as many as are waiting.

`call_soon_threadsafe` writes to a socket each time, which gives up the GIL. A thread with a hundred replies to deliver
would take turns with the loop a hundred times, and the loop's requests would never gather into batches.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_THREAD = threading.local()


class Handover:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._calls: deque[Callable[[], object]] = deque()
        self._is_scheduled = False

    def call_soon(self, call: Callable[[], object]) -> None:
        """Have the loop make a call, which must not raise. Any thread may ask. A closed loop makes none."""
        self._calls.append(call)
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(self._make_calls)

    def _make_calls(self) -> None:
        self._is_scheduled = False  # first, so that a call which this pass misses schedules another
        for _ in range(len(self._calls)):
            self._calls.popleft()()


def running_handover() -> Handover:
    """The handover to the loop that is running on this thread."""
    loop, handover = asyncio.get_running_loop(), getattr(_THREAD, "handover", None)
    if handover is None or handover.loop is not loop:
        handover = _THREAD.handover = Handover(loop)
    return handover


async def result_of(future: Future[T]) -> T:
    """Wait for a future of another thread. Cancelling the wait leaves the future alone."""
    if not future.done():
        handover = running_handover()
        ended: asyncio.Future[None] = handover.loop.create_future()
        future.add_done_callback(lambda _: handover.call_soon(partial(_end, ended)))
        await ended
    return future.result()


def _end(wait: asyncio.Future[None]) -> None:
    if not wait.cancelled():
        wait.set_result(None)
