"""Waiting for a run: look, sleep until its bell rings, and look again. An outage is just a look that finds nothing."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from wavegraph.exceptions import RedisUnavailable, ResultTimeout
from wavegraph.store.bell import RECHECK_SECONDS, Bell

T = TypeVar("T")


@dataclass
class Wait(Generic[T]):
    """Iterate over it, with `for` or `async for`, to get what `look` finds."""

    bell: Bell
    channel: str
    run_id: str
    look: Callable[[], tuple[list[T], bool]]
    """What is new, and whether that was all."""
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
        with self.bell.ringing(self.channel, rung.set):
            while not is_over:
                rung.clear()
                found, is_over = self._look()
                yield from found
                if not (found or is_over):
                    rung.wait(self._patience())

    async def __aiter__(self) -> AsyncIterator[T]:
        rung, loop, is_over = asyncio.Event(), asyncio.get_running_loop(), False
        with self.bell.ringing(self.channel, lambda: loop.call_soon_threadsafe(rung.set)):
            while not is_over:
                rung.clear()
                found, is_over = await asyncio.to_thread(self._look)
                for each in found:
                    yield each
                if not (found or is_over):
                    patience = self._patience()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(rung.wait(), patience)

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
