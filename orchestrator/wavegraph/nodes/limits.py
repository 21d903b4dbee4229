"""Counting one call of a running node against a shared limit, and the places of a run in one process."""

from __future__ import annotations

import asyncio
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from itertools import islice
from uuid import uuid4

from wavegraph.exceptions import InvalidInput, WavegraphError
from wavegraph.model.limits import Limit, Limiter, Quota
from wavegraph.nodes.context import POSITION, Stopped

ASK_AGAIN_SECONDS = 0.025


@dataclass
class _Count:
    inside: set[str] = field(default_factory=set)
    waiting: OrderedDict[str, None] = field(default_factory=OrderedDict)
    window: deque[float] = field(default_factory=deque)
    """When each recent start stops counting."""

    def is_idle(self, now: float) -> bool:
        while self.window and self.window[0] <= now:
            self.window.popleft()
        return not (self.inside or self.waiting or self.window)

    def room(self, quota: Quota) -> int:
        bounds = ((quota.concurrent, self.inside), (quota.starts, self.window))
        return max(min(most - len(used) for most, used in bounds if most), 0)


class LocalLimiter:
    """What `store/lua/limits.lua` is to a cluster."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: OrderedDict[str, _Count] = OrderedDict()

    def acquire(self, quota: Quota, call: str) -> bool:
        with self._lock:
            now = time.monotonic()
            self._forget_one(now)
            if quota.key not in self._counts or self._counts[quota.key].is_idle(now):
                self._counts[quota.key] = _Count()
            count = self._counts[quota.key]
            count.waiting[call] = None
            if call not in islice(count.waiting, count.room(quota)):
                return False
            del count.waiting[call]
            count.inside.add(call)
            if quota.starts:
                count.window.append(now + quota.period)
            return True

    def release(self, quota: Quota, call: str) -> None:
        with self._lock:
            if count := self._counts.get(quota.key):
                count.inside.discard(call)
                count.waiting.pop(call, None)

    def _forget_one(self, now: float) -> None:
        """Looks at one count in turn, so that values of `per` do not pile up."""
        if self._counts:
            key, count = self._counts.popitem(last=False)
            if not count.is_idle(now):
                self._counts[key] = count


LOCAL_LIMITER = LocalLimiter()


class Limited:
    """Inside a node, `with Limited(limit):` or `async with` waits for a place, and holds it for the block.

    The node keeps its worker slot meanwhile, and its `timeout` runs on.
    """

    def __init__(self, limit: Limit) -> None:
        position = POSITION.get(None)
        if position is None:
            raise WavegraphError(f"the limit {limit.name!r} can be charged only inside a node")
        execution = position.execution
        if limit.per is not None and limit.per not in execution.inputs.state:
            raise InvalidInput(limit.missing_key)
        self._quota = limit.quota(None if limit.per is None else execution.inputs.state[limit.per])
        own = execution.task.quota
        if own and own.key == self._quota.key and self._quota.concurrent:
            raise InvalidInput(
                f"the node holds a place of {own.label} already, and could wait for itself. Use it once."
            )
        self._execution = execution
        self._limiter: Limiter = execution.limiter or LOCAL_LIMITER
        self._call = uuid4().hex

    def __enter__(self) -> None:
        try:
            while not self._take():
                time.sleep(ASK_AGAIN_SECONDS)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        self._limiter.release(self._quota, self._call)

    async def __aenter__(self) -> None:
        while True:
            taking = asyncio.get_running_loop().run_in_executor(None, self._take)
            try:
                if await asyncio.shield(taking):
                    return
                await asyncio.sleep(ASK_AGAIN_SECONDS)
            except BaseException:
                await asyncio.wait([taking])  # or it might take the place after we have left
                await self.__aexit__()
                raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.to_thread(self.__exit__))

    def _take(self) -> bool:
        if self._execution.is_stopped:
            raise Stopped
        return self._limiter.acquire(self._quota, self._call)
