"""The limiter for runs in one process, and `Limited`, which holds a permit for a block inside a node."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar
from uuid import uuid4

from wavegraph.exceptions import InvalidInput, WavegraphError
from wavegraph.model.limits import Limit, Limiter, Quota
from wavegraph.nodes.context import POSITION, Stopped
from wavegraph.nodes.handover import result_of, running_handover

T = TypeVar("T")

ASK_AGAIN_SECONDS = 0.025
LOOK_AGAIN_SECONDS = 1
"""How often an async call that is to be notified looks for another reason to ask. Thousands may wait on one loop."""


@dataclass
class _Permits:
    """Who holds and who awaits the permits of one quota."""

    acquired: set[str] = field(default_factory=set)
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)
    window: deque[float] = field(default_factory=deque)
    """When each recent start stops counting."""

    def is_idle(self, now: float) -> bool:
        while self.window and self.window[0] <= now:
            self.window.popleft()
        return not (self.acquired or self.waiting or self.window)

    def available(self, quota: Quota) -> int:
        bounds = ((quota.concurrent, self.acquired), (quota.starts, self.window))
        return max(min(most - len(used) for most, used in bounds if most), 0)


class LocalLimiter:
    """Grants permits within this process, first come first served. On a cluster, Redis does this."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._permits: OrderedDict[str, _Permits] = OrderedDict()

    def acquire(self, quota: Quota, call: str) -> bool:
        with self._lock:
            now = time.monotonic()
            self._drop_one_if_idle(now)
            if quota.key not in self._permits or self._permits[quota.key].is_idle(now):
                self._permits[quota.key] = _Permits()
            permits = self._permits[quota.key]
            permits.waiting[call] = None
            if call not in islice(permits.waiting, permits.available(quota)):
                return False
            del permits.waiting[call]
            permits.acquired.add(call)
            if quota.starts:
                permits.window.append(now + quota.period)
            return True

    def should_ask(self, call: str) -> bool:
        return True

    def release(self, quota: Quota, call: str) -> None:
        with self._lock:
            if permits := self._permits.get(quota.key):
                permits.acquired.discard(call)
                permits.waiting.pop(call, None)

    def request(self, quota: Quota, call: str) -> Future[bool]:
        return _done(self.acquire(quota, call))

    def withdraw(self, quota: Quota, call: str) -> Future[None]:
        self.release(quota, call)
        return _done(None)

    def watch(self, call: str, wake: Callable[[], object]) -> None:
        """Do nothing, because its calls always have reason to ask."""

    def _drop_one_if_idle(self, now: float) -> None:
        """Check the next quota in rotation and drop it if unused, so that values of `per` do not pile up."""
        if self._permits:
            key, permits = self._permits.popitem(last=False)
            if not permits.is_idle(now):
                self._permits[key] = permits


LOCAL_LIMITER = LocalLimiter()


def _done(value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


class Limited:
    """Inside a node, `with Limited(limit):` or `async with` waits for a permit, and holds it for the block.

    The node keeps its worker slot meanwhile, and its `timeout` runs on.
    """

    def __init__(self, limit: Limit) -> None:
        position = POSITION.get(None)
        if position is None:
            raise WavegraphError(f"the limit {limit.name!r} can be acquired only inside a node")
        execution = position.execution
        if limit.per is not None and limit.per not in execution.inputs.state:
            raise InvalidInput(limit.missing_key)
        self._quota = limit.quota(None if limit.per is None else execution.inputs.state[limit.per])
        own = execution.task.quota
        if own and own.key == self._quota.key and self._quota.concurrent:
            raise InvalidInput(
                f"the node holds a permit of {own.label} already, and could wait for itself. Use it once."
            )
        self._execution = execution
        self._limiter: Limiter = execution.limiter or LOCAL_LIMITER
        self._call = uuid4().hex

    def __enter__(self) -> None:
        try:
            while not self._ask(self._limiter.acquire):
                time.sleep(ASK_AGAIN_SECONDS)
                while not self._should_ask():
                    time.sleep(ASK_AGAIN_SECONDS)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._limiter.release(self._quota, self._call)

    async def __aenter__(self) -> None:
        request = self._ask(self._limiter.request)
        try:
            while not await result_of(request):
                await self._until_it_should_ask()
                request = self._ask(self._limiter.request)
        except BaseException:
            with suppress(Exception):
                await result_of(request)  # or it might acquire the permit after the release
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await result_of(self._limiter.withdraw(self._quota, self._call))

    async def _until_it_should_ask(self) -> None:
        notified = asyncio.Event()
        self._limiter.watch(self._call, partial(running_handover().call_soon, notified.set))
        await asyncio.sleep(ASK_AGAIN_SECONDS)
        while not self._should_ask():
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_AGAIN_SECONDS):
                    await notified.wait()
            notified.clear()

    def _should_ask(self) -> bool:
        return self._execution.is_stopped or self._limiter.should_ask(self._call)

    def _ask(self, ask: Callable[[Quota, str], T]) -> T:
        if self._execution.is_stopped:
            raise Stopped
        return ask(self._quota, self._call)
