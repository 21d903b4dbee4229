"""The threads that plain code runs on.

`ThreadPoolExecutor` would not do: its threads never leave, and the interpreter joins them at exit, so Ctrl-C would wait
for every running node.
"""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Act: TypeAlias = Callable[[], None]
"""It must not wait for a job that it starts, which is left for the same thread."""

Job: TypeAlias = Callable[[], Act]
"""It may wait for anything, and returns its last act."""

_Latch: TypeAlias = "threading.Lock"
"""Stands for a thread, which sleeps until it is released."""

_IDLE_SECONDS = 1


class _Pool:
    """While a job is queued, some thread is on its way to the queue. So none waits for another, and quick ones share.

    There is no lock, since threads that met at one would go on to trade the GIL at every job. Instead, whoever adds a
    job or ceases to be on the way does that first and checks the rule afterwards, so of any two at least one sees both.
    """

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._on_the_way: set[_Latch] = set()
        self._asleep: list[_Latch] = []
        self._in_last_act: set[int] = set()

    def submit(self, job: Job, *, first: bool = False) -> None:
        """Raises `RuntimeError` if it would need a thread, and none can be started."""
        if first:
            self._jobs.appendleft(job)
        else:
            self._jobs.append(job)
        if threading.get_ident() in self._in_last_act:  # it is about to look at the queue itself
            return
        try:
            self._send_for_a_thread()
        except RuntimeError:
            with suppress(ValueError):  # one has come free, and taken it
                self._jobs.remove(job)
                raise

    def _send_for_a_thread(self) -> None:
        if self._on_the_way or not self._jobs:
            return
        if sys.is_finalizing():  # Python 3.11 would wait for ever for a new thread to start
            raise RuntimeError("no thread can run while the interpreter shuts down")
        try:
            latch = self._asleep.pop()
            wake = latch.release
        except IndexError:
            latch = threading.Lock()
            latch.acquire()
            wake = threading.Thread(target=self._work, args=[latch], name="wavegraph-node", daemon=True).start
        try:
            self._on_the_way.add(latch)
            wake()
        except BaseException:
            self._on_the_way.discard(latch)
            raise

    def _work(self, latch: _Latch) -> None:
        me = threading.get_ident()
        while job := self._next(latch):
            self._arrive(latch)
            last_act = job()
            del job  # or an idle thread would keep a run's values alive
            self._in_last_act.add(me)
            try:
                last_act()
            finally:
                self._in_last_act.discard(me)
            del last_act

    def _next(self, latch: _Latch) -> Job | None:
        """`None` after a while without work."""
        while True:
            try:
                return self._jobs.popleft()
            except IndexError:
                if not self._sleep(latch):
                    return None

    def _arrive(self, latch: _Latch) -> None:
        self._on_the_way.discard(latch)
        if self._jobs:
            with suppress(RuntimeError):  # the system has no more threads, so the rest have to take turns
                self._send_for_a_thread()

    def _sleep(self, latch: _Latch) -> bool:
        """Whether it was sent for."""
        self._asleep.append(latch)
        self._arrive(latch)
        if latch.acquire(timeout=_IDLE_SECONDS):
            return True
        try:
            self._asleep.remove(latch)
        except ValueError:  # it is being sent for just now
            return latch.acquire()
        return False


_POOL = _Pool()
os.register_at_fork(after_in_child=partial(_Pool.__init__, _POOL))  # a child has none of its parent's threads


def start(job: Job) -> None:
    """On a daemon thread, in a copy of the caller's context."""
    _POOL.submit(partial(contextvars.copy_context().run, job))


def soon(act: Act, *, first: bool = False) -> None:
    """Behind the jobs that are queued, unless it goes `first`. With no thread to be had, it is done here and now."""
    try:
        _POOL.submit(lambda: act, first=first)
    except RuntimeError:
        act()


def in_thread(function: Callable[[], T]) -> Future[T]:
    """`start`, for a caller who waits for the result. It cannot be cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def job() -> Act:
        try:
            return partial(future.set_result, function())
        except StopIteration as error:  # which an asyncio future refuses to hold
            return partial(future.set_exception, RuntimeError(f"raised {error!r}"))
        except BaseException as error:
            return partial(future.set_exception, error)

    start(job)
    return future


def waitable(seconds: float) -> float:
    """As a timeout that a lock accepts."""
    return min(max(seconds, 0), threading.TIMEOUT_MAX)
