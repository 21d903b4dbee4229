"""Closes Django's old connections around a node, as Django does around a request.

Nothing here imports Django unless the user's code has loaded and configured it.
"""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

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


def orm_thread() -> AbstractContextManager[None]:
    """Inside it, the async ORM and `sync_to_async` run on a thread whose connections are looked after."""
    return _ORM_THREADS.borrow() if is_configured() else nullcontext()


class _OrmThreads:
    """The threads on which asgiref runs async nodes' queries. A node has one to itself, unless all are in use.

    By default asgiref has one thread for the whole process, where one node's clean-up would close another's cursor.
    Django's ASGI handler starts a thread for each request. Ours are kept, so that persistent connections are reused,
    and limited in number, so that a wide map does not use up the database's connections.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._borrowers: dict[Any, int] = {}
        """By `ThreadSensitiveContext`. asgiref starts the thread of each when it is first needed."""

    @contextmanager
    def borrow(self) -> Iterator[None]:
        from asgiref.sync import SyncToAsync, ThreadSensitiveContext

        with self._lock:
            if all(self._borrowers.values()) and len(self._borrowers) < _MOST_ORM_THREADS:
                self._borrowers[ThreadSensitiveContext()] = 0  # type: ignore[no-untyped-call, unused-ignore]
            thread = min(self._borrowers, key=self._borrowers.__getitem__)
            self._clean_up(thread)
            self._borrowers[thread] += 1
        token = SyncToAsync.thread_sensitive_context.set(thread)
        try:
            yield
        finally:
            SyncToAsync.thread_sensitive_context.reset(token)
            with self._lock:
                if thread in self._borrowers:  # it is not in a child that the node has forked
                    self._borrowers[thread] -= 1
                    self._clean_up(thread)

    def _clean_up(self, thread: Any) -> None:
        """Queue a check of the thread's connections. No wait is needed, because the thread takes its calls in order."""
        from asgiref.sync import SyncToAsync

        if executor := SyncToAsync.context_to_thread_executor.get(thread):
            with suppress(RuntimeError):  # the interpreter is shutting down
                executor.submit(_for_each_connection, _close_if_broken if self._borrowers[thread] else _close_if_old)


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


def _close_with_pool(connection: Any) -> None:
    connection.close()
    if hasattr(connection, "close_pool"):
        connection.close_pool()


def _for_each_connection(close: Callable[[Any], object]) -> None:
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    if connections is not None and is_configured():
        for connection in connections.all(initialized_only=True):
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
