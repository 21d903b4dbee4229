"""Closes Django's old connections around a node, as Django does around a request.

Nothing here imports Django unless the user's code has loaded and configured it.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from wavegraph.exceptions import WavegraphWarning

T = TypeVar("T")

logger = logging.getLogger("wavegraph")

_MOST_ORM_THREADS = 32


def is_configured() -> bool:
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    return settings is not None and settings.configured


def with_connections(function: Callable[[], T]) -> T:
    """Call `function`, applying `CONN_MAX_AGE` and health checks to this thread's connections before and after."""
    _close_old()
    try:
        return function()
    finally:
        _close_old()
        _close_caches()


def close_all() -> None:
    """Close this thread's connections and their pools, so that a forked child inherits none."""
    _for_each_connection(_close_with_pool)
    _close_caches()


def close_own() -> None:
    """Close the connections of this thread, which is about to end. Django would leave them to the garbage collector."""
    _for_each_connection(_close)


def close_idle() -> None:
    """Close the connections of the ORM threads that no node is using."""
    _ORM_THREADS.close_idle()


def warn_if_in_transaction(stacklevel: int) -> None:
    for connection in _connections():
        if connection.in_atomic_block:
            message = (
                f"run() was called inside a transaction on the database {connection.alias!r}, and nodes run outside "
                "it: they do not see its writes, are not rolled back with it, and wait for ever for its locks. "
                "Start the run with transaction.on_commit(), or test with TransactionTestCase."
            )
            warnings.warn(message, WavegraphWarning, stacklevel)


def orm_thread() -> AbstractContextManager[None]:
    """Inside it, the async ORM and `sync_to_async` run on a thread whose connections are looked after."""
    return _ORM_THREADS.borrow() if is_configured() else nullcontext()


class _OrmThread(ThreadPoolExecutor):
    """One thread for asgiref, which it finds by `context`."""

    def __init__(self) -> None:
        from asgiref.sync import SyncToAsync, ThreadSensitiveContext

        super().__init__(max_workers=1, thread_name_prefix="wavegraph-orm")
        self.context = ThreadSensitiveContext()  # type: ignore[no-untyped-call, unused-ignore]
        SyncToAsync.context_to_thread_executor[self.context] = self
        self.borrowers = 0
        self._calls: set[Future[Any]] = set()
        self._has_started = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        self._has_started = True
        call = super().submit(fn, *args, **kwargs)
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    def load(self) -> tuple[bool, int]:
        """Whether it is still in a call that a node has abandoned, as at a timeout, and how many nodes have it."""
        return not (self.borrowers or all(call.done() for call in self._calls.copy())), self.borrowers

    def clean_up(self, close: Callable[[Any], object] | None = None) -> None:
        """Nobody need wait for it, because the thread takes its calls in order."""
        if self._has_started:
            with suppress(RuntimeError):  # the interpreter is shutting down
                super().submit(_for_each_connection, close or (_close_if_broken if self.borrowers else _close_if_old))


class _OrmThreads:
    """The threads on which asgiref runs async nodes' queries. A node has one to itself, unless all are in use.

    By default asgiref has one thread for the whole process, where one node's clean-up would close another's cursor.
    Django's ASGI handler starts a thread for each request. Ours are kept, so that persistent connections are reused,
    and limited in number, so that a wide map does not use up the database's connections.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: list[_OrmThread] = []

    @contextmanager
    def borrow(self) -> Iterator[None]:
        from asgiref.sync import SyncToAsync

        with self._lock:
            if all(any(each.load()) for each in self._threads) and len(self._threads) < _MOST_ORM_THREADS:
                self._threads.append(_OrmThread())
            thread = min(self._threads, key=_OrmThread.load)
            thread.clean_up()
            thread.borrowers += 1
        token = SyncToAsync.thread_sensitive_context.set(thread.context)
        try:
            yield
        finally:
            SyncToAsync.thread_sensitive_context.reset(token)
            with self._lock:
                if thread in self._threads:  # it is not in a child that the node has forked
                    thread.borrowers -= 1
                    thread.clean_up()

    def close_idle(self) -> None:
        with self._lock:
            for thread in self._threads:
                if not thread.borrowers:
                    thread.clean_up(_close)


_ORM_THREADS = _OrmThreads()
os.register_at_fork(after_in_child=partial(_OrmThreads.__init__, _ORM_THREADS))


def _close_old() -> None:
    _for_each_connection(_close_if_old)


def _close_if_broken(connection: Any) -> None:
    """For a connection that another node is still using."""
    if connection.errors_occurred:
        _close_if_old(connection)


def _close_if_old(connection: Any) -> None:
    connection.queries_log.clear()
    connection.close_if_unusable_or_obsolete()


def _close(connection: Any) -> None:
    connection.close()


def _close_with_pool(connection: Any) -> None:
    connection.close()
    if hasattr(connection, "close_pool"):
        connection.close_pool()


def _connections() -> list[Any]:
    """The connections that this thread has used."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    return connections.all(initialized_only=True) if connections is not None and is_configured() else []


def _for_each_connection(close: Callable[[Any], object]) -> None:
    for connection in _connections():
        with _logging_errors(f"connection {connection.alias!r}"):
            close(connection)


def _close_caches() -> None:
    close = getattr(sys.modules.get("django.core.cache"), "close_caches", None)
    if close and is_configured():
        with _logging_errors("caches"):
            close()


@contextmanager
def _logging_errors(what: str) -> Iterator[None]:
    """A failed clean-up must not cost a node its result."""
    try:
        yield
    except Exception as error:
        logger.warning("cannot close Django's %s: %r", what, error)
