"""The pools of threads that plain code runs on.

`ThreadPoolExecutor` would not do. Its threads never end, and the interpreter joins them at exit, so Ctrl-C would wait
for every running node.
"""

from __future__ import annotations

import contextvars
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from wavegraph.nodes.django_db import close_own

T = TypeVar("T")

_Job: TypeAlias = tuple[Callable[[], Any], Future[Any]]

_IDLE_SECONDS = 1


class ThreadPool:
    """Daemon threads, one for each job, up to `most`. They are reused, so that their database connections are too."""

    def __init__(self, most: float = math.inf) -> None:
        self.most = most
        self._lock = threading.Lock()
        self._threads = 0
        self._idle: list[SimpleQueue[_Job]] = []
        """The queue of each idle thread. The latest is used first, so that surplus threads time out."""
        self._backlog: deque[_Job] = deque()
        """The jobs that wait for a thread. There are none while a thread is idle."""

    @property
    def is_full(self) -> bool:
        return self._threads >= self.most and not self._idle

    def submit(self, function: Callable[[], T]) -> Future[T]:
        """Call `function` on a thread, in a copy of the caller's context. Raises `RuntimeError` if no thread can start.

        The future can be cancelled only while it waits for a thread, and its callbacks must not block.
        """
        if sys.is_finalizing():  # Python 3.11 would wait for ever for a new thread to start
            raise RuntimeError("no thread can run while the interpreter shuts down")
        future: Future[T] = Future()
        job = partial(contextvars.copy_context().run, function), future
        with self._lock:
            if self.is_full:
                self._backlog.append(job)
                return future
            jobs = self._idle.pop() if self._idle else None
            self._threads += jobs is None
        future.set_running_or_notify_cancel()
        (jobs or self._start_thread()).put(job)
        return future

    def _start_thread(self) -> SimpleQueue[_Job]:
        jobs: SimpleQueue[_Job] = SimpleQueue()
        try:
            threading.Thread(target=self._work, args=[jobs], name="wavegraph-node", daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._threads -= 1
            raise
        return jobs

    def _work(self, jobs: SimpleQueue[_Job]) -> None:
        while True:
            try:
                finish = _call(*jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if jobs in self._idle:  # otherwise a job is on its way
                        self._idle.remove(jobs)
                        self._threads -= 1
                        break
                continue
            self._take_next(jobs)  # before the future is done, so that the next node of a chain gets this thread
            finish()
            del finish  # or an idle thread would keep a run's values alive
        close_own()

    def _take_next(self, jobs: SimpleQueue[_Job]) -> None:
        """Give a thread the job that has waited longest, or list it as idle."""
        with self._lock:
            while self._backlog:
                job = self._backlog.popleft()
                if job[1].set_running_or_notify_cancel():
                    jobs.put(job)
                    return
            self._idle.append(jobs)


def _call(function: Callable[[], T], future: Future[T]) -> Callable[[], None]:
    """Call `function`, and return the call that gives its outcome to `future`."""
    try:
        return partial(future.set_result, function())
    except StopIteration as error:  # which an asyncio future refuses to hold
        return partial(future.set_exception, RuntimeError(f"raised {error!r}"))
    except BaseException as error:
        return partial(future.set_exception, error)


_POOL = ThreadPool()
os.register_at_fork(after_in_child=partial(ThreadPool.__init__, _POOL))  # a child has none of its parent's threads


def in_thread(function: Callable[[], T]) -> Future[T]:
    """`submit` to the process's own pool, which has no bound."""
    return _POOL.submit(function)
