"""Wakes those who wait for a run or a permit, over one connection however many they are.

A notification carries nothing, and only tells the waiter to read the run again. One is also given whenever the
subscription takes effect, at first and after an outage. So a waiter that reads after each notification misses nothing.
"""

from __future__ import annotations

import logging
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from wavegraph.store.database import Database
from wavegraph.store.endpoint import RECONNECT_SECONDS

logger = logging.getLogger("wavegraph")

RECHECK_SECONDS = 5
"""A waiter reads again after this long without a notification, because a connection can die unnoticed."""

_FAILOVER_CHECK_SECONDS = 1


class _Callbacks(NamedTuple):
    on_message: Callable[[], object]
    on_subscribed: Callable[[], object]


class Notifier:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[int, _Listener] = {}  # by process, since a thread does not survive a fork

    @contextmanager
    def subscribed(
        self, channel: str, wake: Callable[[], object], on_subscribed: Callable[[], object] | None = None
    ) -> Iterator[None]:
        """Call `wake` for each notification on the channel. It is called on another thread, and must not block.

        `on_subscribed` is called in its place whenever the subscription takes effect.
        """
        callbacks = _Callbacks(wake, on_subscribed or wake)
        listener = self._listeners.get(os.getpid()) or self._listeners.setdefault(
            os.getpid(), _Listener(self._database)
        )
        listener.add(channel, callbacks)
        try:
            yield
        finally:
            listener.remove(channel, callbacks)


class _Listener:
    """The subscriptions of one process. Only its thread uses the connection, and it ends when nobody waits."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._waiters: dict[str, list[_Callbacks]] = {}
        self._poke: socket.socket | None = None

    def add(self, channel: str, callbacks: _Callbacks) -> None:
        with self._lock:
            self._waiters.setdefault(channel, []).append(callbacks)
            if self._poke is None:
                self._poke, poked = socket.socketpair()
                self._poke.setblocking(False)
                threading.Thread(target=self._serve, args=[poked], name="wavegraph-notifier", daemon=True).start()
            with suppress(BlockingIOError):
                self._poke.send(b".")

    def remove(self, channel: str, callbacks: _Callbacks) -> None:
        with self._lock:
            self._waiters[channel].remove(callbacks)
            if not self._waiters[channel]:
                del self._waiters[channel]

    def _serve(self, poked: socket.socket) -> None:
        with poked:
            while not self._retire():
                try:
                    with self._database.redis.pubsub() as subscription:
                        self._listen(subscription, poked)
                except Exception as error:  # of any kind, if the client was closed under it
                    logger.debug("cannot listen for runs' progress: %s", error)
                    time.sleep(RECONNECT_SECONDS)

    def _retire(self) -> bool:
        with self._lock:
            if self._waiters or self._poke is None:
                return False
            self._poke.close()
            self._poke = None
            return True

    def _listen(self, subscription: Any, poked: socket.socket) -> None:
        """Deliver notifications until a failover, or a silence so long that the connection may be dead or unneeded."""
        subscribed: set[str] = set()
        heard = time.monotonic()
        while True:
            with self._lock:
                wanted = set(self._waiters)
            if wanted - subscribed:
                subscription.subscribe(*(wanted - subscribed))
            if subscribed - wanted:
                subscription.unsubscribe(*(subscribed - wanted))
            subscribed = wanted
            if subscription.connection is None or subscription.connection.is_outdated():
                return
            while subscription.connection.can_read(timeout=0):
                kind, channel, _ = subscription.parse_response()
                if kind != "unsubscribe":
                    self._notify(channel, kind)
            with selectors.DefaultSelector() as selector:
                selector.register(subscription.connection._sock, selectors.EVENT_READ)
                selector.register(poked, selectors.EVENT_READ)
                ready = [key.fileobj for key, _ in selector.select(_FAILOVER_CHECK_SECONDS)]
            if ready:
                heard = time.monotonic()
            elif time.monotonic() - heard > RECHECK_SECONDS * (6 if wanted else 1):
                if wanted:  # A process that only reads gets no other sign that its server has become a replica.
                    self._database.script("probe")
                return
            if poked in ready:
                poked.recv(4096)

    def _notify(self, channel: str, kind: str) -> None:
        with self._lock:
            for callbacks in self._waiters.get(channel, ()):
                wake = callbacks.on_subscribed if kind == "subscribe" else callbacks.on_message
                with suppress(RuntimeError):  # its event loop has closed
                    wake()
