"""The pool of threads that plain code runs on.

`ThreadPoolExecutor` would not do. Its threads never end, and the interpreter joins them at exit, so Ctrl-C would wait
for every running node.
"""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from wavegraph.nodes.django_db import close_own

T = TypeVar("T")

_Job: TypeAlias = tuple[Callable[[], Any], Future[Any]]

_IDLE_SECONDS = 1


class _Pool:
    """Daemon threads, as many as there are jobs. They are reused, so that their database connections are too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[_Job]] = []
        """The queue of each idle thread. The latest is used first, so that surplus threads time out."""

    def submit(self, job: _Job) -> None:
        if sys.is_finalizing():  # Python 3.11 would wait for ever for a new thread to start
            raise RuntimeError("no thread can run while the interpreter shuts down")
        with self._lock:
            jobs = self._idle.pop() if self._idle else None
        if jobs is None:
            jobs = SimpleQueue()
            threading.Thread(target=self._work, args=[jobs], name="wavegraph-node", daemon=True).start()
        jobs.put(job)

    def _work(self, jobs: SimpleQueue[_Job]) -> None:
        while True:
            try:
                finish = _call(*jobs.get(timeout=_IDLE_SECONDS))
            except Empty:
                with self._lock:
                    if jobs in self._idle:  # otherwise a job is on its way
                        self._idle.remove(jobs)
                        break
                continue
            with self._lock:  # before the future is done, so that the next node of a chain gets this thread
                self._idle.append(jobs)
            finish()
            del finish  # or an idle thread would keep a run's values alive
        close_own()


def _call(function: Callable[[], T], future: Future[T]) -> Callable[[], None]:
    """Call `function`, and return the call that gives its outcome to `future`."""
    try:
        return partial(future.set_result, function())
    except StopIteration as error:  # which an asyncio future refuses to hold
        return partial(future.set_exception, RuntimeError(f"raised {error!r}"))
    except BaseException as error:
        return partial(future.set_exception, error)


_POOL = _Pool()
os.register_at_fork(after_in_child=partial(_Pool.__init__, _POOL))  # a child has none of its parent's threads


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Call `function` on a thread, in a copy of the caller's context. Raises `RuntimeError` if no thread can start.

    The future cannot be cancelled, and its callbacks must not block.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    _POOL.submit((partial(contextvars.copy_context().run, function), future))
    return future
