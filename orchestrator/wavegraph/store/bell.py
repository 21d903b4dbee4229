"""Wakes those who wait for a run, over one connection however many they are.

A ring carries nothing, and only says "look again". It also comes when a subscription has taken hold, at first and after
an outage, so a waiter that looks after every ring misses nothing.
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
from typing import Any

from wavegraph.endpoint import RECONNECT_SECONDS
from wavegraph.store.database import Database

logger = logging.getLogger("wavegraph")

RECHECK_SECONDS = 5
"""How long a waiter trusts silence: a connection can die without a word."""


class Bell:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._listeners: dict[int, _Listener] = {}  # by process, since a thread does not survive a fork

    @contextmanager
    def ringing(self, channel: str, ring: Callable[[], object]) -> Iterator[None]:
        """`ring` is called on another thread, and must not block."""
        listener = self._listeners.get(os.getpid()) or self._listeners.setdefault(
            os.getpid(), _Listener(self._database)
        )
        listener.add(channel, ring)
        try:
            yield
        finally:
            listener.remove(channel, ring)


class _Listener:
    """Its thread alone uses the connection, and ends when nobody has waited for a while."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._waiters: dict[str, list[Callable[[], object]]] = {}
        self._poke: socket.socket | None = None

    def add(self, channel: str, ring: Callable[[], object]) -> None:
        with self._lock:
            self._waiters.setdefault(channel, []).append(ring)
            if self._poke is None:
                self._poke, poked = socket.socketpair()
                self._poke.setblocking(False)
                threading.Thread(target=self._serve, args=[poked], name="wavegraph-bell", daemon=True).start()
            with suppress(BlockingIOError):
                self._poke.send(b".")

    def remove(self, channel: str, ring: Callable[[], object]) -> None:
        with self._lock:
            self._waiters[channel].remove(ring)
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
        """Returns when it has been quiet for long, because the connection may be dead or nobody may be left."""
        subscribed: set[str] = set()
        while True:
            with self._lock:
                wanted = set(self._waiters)
            if wanted - subscribed:
                subscription.subscribe(*(wanted - subscribed))
            if subscribed - wanted:
                subscription.unsubscribe(*(subscribed - wanted))
            subscribed = wanted
            if subscription.connection is None:
                return
            while subscription.connection.can_read(timeout=0):
                kind, channel, _ = subscription.parse_response()
                if kind != "unsubscribe":
                    self._ring(channel)
            with selectors.DefaultSelector() as selector:
                selector.register(subscription.connection._sock, selectors.EVENT_READ)
                selector.register(poked, selectors.EVENT_READ)
                ready = [key.fileobj for key, _ in selector.select(RECHECK_SECONDS * (6 if wanted else 1))]
            if not ready:
                return
            if poked in ready:
                poked.recv(4096)

    def _ring(self, channel: str) -> None:
        with self._lock:
            for ring in self._waiters.get(channel, ()):
                with suppress(RuntimeError):  # its event loop has closed
                    ring()
