"""Waiting for a run: look, sleep until its bell rings, and look again. An outage is just a look that finds nothing."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import aclosing
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from wavegraph.exceptions import RedisUnavailable, ResultTimeout
from wavegraph.store.notifier import RECHECK_SECONDS, Notifier

T = TypeVar("T")

Look: TypeAlias = Callable[[], tuple[list[T], bool]]
"""Gives what is new, and whether that was all."""


@dataclass
class Wait(Generic[T]):
    """Iterate over it, with `for` or `async for`, to get what `look` finds."""

    notifier: Notifier
    channel: str
    run_id: str
    look: Look[T]
    timeout: float | None = None

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        self._outage: RedisUnavailable | None = None

    def __iter__(self) -> Iterator[T]:
        found, is_over = self._look()
        yield from found
        if is_over:
            return
        rung = threading.Event()
        with self.notifier.subscribed(self.channel, rung.set):
            while not is_over:
                rung.clear()
                found, is_over = self._look()
                yield from found
                if not (found or is_over):
                    rung.wait(self._patience())

    async def __aiter__(self) -> AsyncIterator[T]:
        async with aclosing(batches(self.notifier, self.channel, self._look, self._patience)) as news:
            async for found in news:
                for each in found:
                    yield each

    def _look(self) -> tuple[list[T], bool]:
        try:
            self._outage = None
            return self.look()
        except RedisUnavailable as error:
            self._outage = error
            return [], False

    def _patience(self) -> float:
        left = RECHECK_SECONDS if self.timeout is None else self._began + self.timeout - time.monotonic()
        if left <= 0:
            why = f": {self._outage}" if self._outage else ""
            raise ResultTimeout(f"run {self.run_id!r} has no result after {self.timeout:g} s{why}")
        return min(left, 0.5 if self._outage else RECHECK_SECONDS)


async def batches(
    notifier: Notifier, channel: str, look: Look[T], patience: Callable[[], float], threads: Executor | None = None
) -> AsyncGenerator[list[T]]:
    """What each look finds, and an empty list whenever `patience()` seconds pass without a ring.

    It looks again only when the last batch has been taken, and holds no thread or connection in between.
    """
    rung, loop, is_over = asyncio.Event(), asyncio.get_running_loop(), False
    with notifier.subscribed(channel, lambda: loop.call_soon_threadsafe(rung.set)):
        while not is_over:
            rung.clear()
            found, is_over = await loop.run_in_executor(threads, look)
            if found:
                yield found
            elif not is_over and not await _is_set_within(rung, patience()):
                yield []


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    try:
        return await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return False
