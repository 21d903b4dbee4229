"""Follows a run by polling Redis after each notification. During an outage, a poll finds nothing."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, aclosing, closing
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from wavegraph.exceptions import RedisUnavailable, ResultTimeout
from wavegraph.store.notifier import RECHECK_SECONDS, Notifier

T = TypeVar("T")

Poll: TypeAlias = Callable[[], tuple[list[T], bool]]
"""Returns the new items, and whether they are the last."""

Channels: TypeAlias = str | Callable[[], list[str]]
"""A channel, or a function that gives the channels of the next poll."""


@dataclass
class Subscription(Generic[T]):
    """Iterate over it, with `for` or `async for`, to get what `poll` finds."""

    notifier: Notifier
    channel: Channels
    run_id: str
    poll: Poll[T]
    timeout: float | None = None
    start: Callable[[], object] | None = None
    """Is called before the first poll, and like it off the event loop, so that it may call Redis."""

    def __post_init__(self) -> None:
        self._started = time.monotonic()
        self._outage: RedisUnavailable | None = None

    def __iter__(self) -> Iterator[T]:
        found, is_over = self._poll()
        yield from found
        if is_over:
            return
        notified = threading.Event()
        with closing(_Listening(self.notifier, self.channel, notified.set)) as listening:
            while not is_over:
                listening.update()
                notified.clear()
                found, is_over = self._poll()
                yield from found
                if not (found or is_over or listening.update()):
                    notified.wait(self._wait_seconds())

    async def __aiter__(self) -> AsyncIterator[T]:
        async with aclosing(batches(self.notifier, self.channel, self._poll, self._wait_seconds)) as found_batches:
            async for found in found_batches:
                for each in found:
                    yield each

    def _poll(self) -> tuple[list[T], bool]:
        try:
            self._outage = None
            if self.start:
                self.start()
                self.start = None
            return self.poll()
        except RedisUnavailable as error:
            self._outage = error
            return [], False

    def _wait_seconds(self) -> float:
        """How long to wait for a notification before polling anyway. Raises once the timeout has passed."""
        left = RECHECK_SECONDS if self.timeout is None else self._started + self.timeout - time.monotonic()
        if left <= 0:
            why = f": {self._outage}" if self._outage else ""
            raise ResultTimeout(f"run {self.run_id!r} has no result after {self.timeout:g} s{why}")
        return min(left, 0.5 if self._outage else RECHECK_SECONDS)


class _Listening:
    """Keeps a reader subscribed to channels that may change from one poll to the next."""

    def __init__(self, notifier: Notifier, channels: Channels, wake: Callable[[], object]) -> None:
        self._notifier = notifier
        self._wanted = channels
        self._wake = wake
        self._channels: list[str] = []
        self._subscriptions = ExitStack()

    def update(self) -> bool:
        """Returns whether the channels have changed. If so, poll again before waiting, or news may be missed."""
        wanted = [self._wanted] if isinstance(self._wanted, str) else self._wanted()
        if wanted == self._channels:
            return False
        self.close()
        self._channels = wanted
        for channel in wanted:
            self._subscriptions.enter_context(self._notifier.subscribed(channel, self._wake))
        return True

    def close(self) -> None:
        self._subscriptions.close()


async def batches(
    notifier: Notifier,
    channel: Channels,
    poll: Poll[T],
    wait_seconds: Callable[[], float],
    threads: Executor | None = None,
) -> AsyncGenerator[list[T]]:
    """Yield what each poll finds, and an empty list whenever `wait_seconds()` pass without a notification.

    It polls again only when the last batch has been consumed, and holds no thread or connection in between.
    """
    notified, loop, is_over = asyncio.Event(), asyncio.get_running_loop(), False
    with closing(_Listening(notifier, channel, lambda: loop.call_soon_threadsafe(notified.set))) as listening:
        while not is_over:
            listening.update()
            notified.clear()
            found, is_over = await loop.run_in_executor(threads, poll)
            if found:
                yield found
            elif not (is_over or listening.update() or await _is_set_within(notified, wait_seconds())):
                yield []


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    try:
        return await asyncio.wait_for(event.wait(), seconds)
    except TimeoutError:
        return False
