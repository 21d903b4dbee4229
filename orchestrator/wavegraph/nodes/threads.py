"""The threads that plain code runs on.

`ThreadPoolExecutor` would not do: its threads never leave, and the interpreter joins them at exit, so Ctrl-C would wait
for every running node.
"""

from __future__ import annotations

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 1


class _Pool:
    """While a job is queued, some thread is free. So no job waits for another, and quick ones share a thread."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._free = 0

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            self._keep_one_free()
            self._jobs.put(job)

    def _keep_one_free(self) -> None:
        if self._free < 1:
            threading.Thread(target=self._work, name="wavegraph-node", daemon=True).start()
            self._free += 1

    def _work(self) -> None:
        while job := self._next():
            job()
            del job  # or an idle thread would keep a run's values alive
            with self._lock:
                self._free += 1

    def _next(self) -> Callable[[], None] | None:
        """`None` after a while without work. Either way this thread is no longer free."""
        try:
            job = self._jobs.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            job = None
        with self._lock:
            self._free -= 1
            if not self._jobs.empty():
                with suppress(RuntimeError):  # the system has no more threads, so the rest have to take turns
                    self._keep_one_free()
        return job


_POOL = _Pool()
os.register_at_fork(after_in_child=partial(_Pool.__init__, _POOL))  # a child has none of its parent's threads


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Call it on a daemon thread, in a copy of the caller's context. It cannot be cancelled."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:  # which an asyncio future refuses to hold
            future.set_exception(RuntimeError(f"raised {error!r}"))
        except BaseException as error:
            future.set_exception(error)

    _POOL.submit(partial(contextvars.copy_context().run, run))
    return future
