"""The threads that plain code runs on.

`ThreadPoolExecutor` would not do: its threads never leave, and the interpreter joins them at exit, so Ctrl-C would wait
for every running node.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Act: TypeAlias = Callable[[], None]
"""It is brief, since a queued job may be waiting for it."""

Job: TypeAlias = Callable[[], Act]
"""It takes as long as it likes, and returns its last act."""

_Bell: TypeAlias = "threading.Lock"
"""Stands for a thread, which sleeps until it is released."""

_IDLE_SECONDS = 1


class _Pool:
    """While a job is queued, some thread is on its way to the queue. So none waits for another, and quick ones share.

    There is no lock, since threads that met at one would go on to trade the GIL at every job. Instead, whoever adds a
    job or ceases to be on the way does that first and checks the rule afterwards, so of any two at least one sees both.
    """

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._on_the_way: set[_Bell] = set()
        self._asleep: list[_Bell] = []

    def submit(self, job: Job, *, may_wait: bool = False) -> None:
        """If the system has no more threads this raises, unless the job `may_wait` for one of ours."""
        self._jobs.append(job)
        try:
            self._send_for_a_thread()
        except RuntimeError:
            if not may_wait:
                with suppress(ValueError):  # one has come free, and taken it
                    self._jobs.remove(job)
                    raise

    def _send_for_a_thread(self) -> None:
        if self._on_the_way or not self._jobs:
            return
        try:
            bell = self._asleep.pop()
            wake = bell.release
        except IndexError:
            bell = threading.Lock()
            bell.acquire()
            wake = threading.Thread(target=self._work, args=[bell], name="wavegraph-node", daemon=True).start
        try:
            self._on_the_way.add(bell)
            wake()
        except BaseException:
            self._on_the_way.discard(bell)
            raise

    def _work(self, bell: _Bell) -> None:
        while job := self._next(bell):
            self._arrive(bell)
            last_act = job()
            self._on_the_way.add(bell)  # already, so that a job which this one leads to needs no other thread
            try:
                last_act()
            except BaseException:  # nobody may go on counting on this thread
                self._arrive(bell)
                raise
            del job, last_act  # or an idle thread would keep a run's values alive

    def _next(self, bell: _Bell) -> Job | None:
        """`None` after a while without work."""
        while True:
            try:
                return self._jobs.popleft()
            except IndexError:
                if not self._sleep(bell):
                    return None

    def _arrive(self, bell: _Bell) -> None:
        self._on_the_way.discard(bell)
        if self._jobs:
            with suppress(RuntimeError):  # the system has no more threads, so the rest have to take turns
                self._send_for_a_thread()

    def _sleep(self, bell: _Bell) -> bool:
        """Whether it was sent for."""
        self._asleep.append(bell)
        self._arrive(bell)
        if bell.acquire(timeout=_IDLE_SECONDS):
            return True
        try:
            self._asleep.remove(bell)
        except ValueError:  # it is being sent for just now
            return bell.acquire()
        return False


_POOL = _Pool()
os.register_at_fork(after_in_child=partial(_Pool.__init__, _POOL))  # a child has none of its parent's threads


def start(job: Job) -> None:
    """On a daemon thread, in a copy of the caller's context."""
    _POOL.submit(partial(contextvars.copy_context().run, job))


def soon(act: Act) -> None:
    """After the jobs that are queued have begun."""
    _POOL.submit(lambda: act, may_wait=True)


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
