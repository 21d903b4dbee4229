"""Asks Sentinel where the primary is, often enough to follow a planned failover at once.

After `SENTINEL FAILOVER`, the old primary goes on taking writes for ten seconds, and then drops them. Nothing on a
connection to it shows this, so a connection is used only while a sentinel's recent answer names its server.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import redis
from redis.sentinel import MasterNotFoundError

from wavegraph.store.connections import FailoverError, Primary

Address = tuple[str, int]

_FRESH_SECONDS = 0.1
_PAUSE_FACTOR = 10  # While no sentinel answers, asking them takes at most a tenth of the time.


class SentinelPrimary(Primary):
    """The primary that the sentinels name. While they name none, open connections stay where they are."""

    def __init__(self, sentinels: Sequence[Address], master: str, options: dict[str, Any]) -> None:
        """`options` are for the connections to the sentinels."""
        self._addresses = sentinels
        self._master = master
        self._options = options
        self._address: Address | None = None
        self._is_named = self._is_switching = False
        self._next_question = 0.0
        self._start()

    def refresh(self) -> None:
        if self._pid != os.getpid():  # Another thread may have held the lock at the fork.
            self._start()
        with self._lock:
            if (began := time.monotonic()) >= self._next_question:
                self._is_named = any(self._ask(sentinel) for sentinel in list(self._sentinels))
                now = time.monotonic()
                self._next_question = now + max(_FRESH_SECONDS, 0 if self._is_named else (now - began) * _PAUSE_FACTOR)
            if self._is_named and self._is_switching:
                raise FailoverError("is in the middle of a failover")

    def discover_master(self, _: str) -> Address:
        """Where a new connection goes. redis-py's pool calls this, and its own version lags behind a failover."""
        self.refresh()
        if not (self._is_named and self._address):
            raise MasterNotFoundError(f"no sentinel names a live master {self._master!r}")
        return self._address

    def _start(self) -> None:
        self._lock = threading.RLock()
        self._sentinels = [
            redis.Redis(host, port, decode_responses=True, **self._options) for host, port in self._addresses
        ]
        self._pid = os.getpid()

    def _ask(self, sentinel: Any) -> bool:
        """Take this sentinel's view, if it names a live primary. Returns whether it did."""
        if not (view := self._view_of(sentinel)):
            return False
        address = view.named
        if address == _address_of(view.master) and _is_down(view.master):
            return False
        self._sentinels.remove(sentinel)
        self._sentinels.insert(0, sentinel)
        if address != self._address:
            self._address = address
            self.moves += 1
        others = {_address_of(each): each for each in view.replicas if _address_of(each) != address}
        up = {each for each, server in others.items() if not _is_down(server)}
        views = [view]
        # Sentinels learn at different times that a former primary is now a replica. Any that has may promote it.
        if up - view.promotable:
            views += filter(None, map(self._view_of, self._sentinels[1:]))
        promotable = {each for each in up if any(each in one.promotable for one in views)}
        self._is_switching = any(each.is_replacing(address) for each in views)
        self.replicas, self.servers_down = len(promotable), len(others) - len(up)
        self.unfit = frozenset(others.keys() - promotable)
        return True

    def _view_of(self, sentinel: Any) -> _View | None:
        # The address is read last, so that an old primary is never paired with the new one's fewer replicas.
        questions = sentinel.pipeline(transaction=False)
        for question in ("SLAVES", "MASTER", "GET-MASTER-ADDR-BY-NAME"):  # redis-py 6.4's own sentinel_master() fails
            questions.execute_command("SENTINEL", question, self._master)
        try:
            replicas, master, (host, port) = questions.execute()
        except redis.RedisError:
            return None
        return _View((host, int(port)), _fields(master), [*map(_fields, replicas)])


class _View(NamedTuple):
    """What one sentinel says."""

    named: Address
    """It changes with the promotion, while `master` describes the old primary until the failover is over."""
    master: dict[str, str]
    replicas: list[dict[str, str]]

    @property
    def promotable(self) -> set[Address]:
        """Those that may be promoted, or have just been. A former primary is listed before it replicates anything."""
        return {_address_of(each) for each in self.replicas if not _is_down(each) and each["master-host"] != "?"}

    def is_replacing(self, primary: Address) -> bool:
        return _address_of(self.master) == primary and "failover_in_progress" in self.master["flags"]


def _fields(flat: list[str]) -> dict[str, str]:
    return dict(zip(flat[::2], flat[1::2], strict=True))


def _address_of(server: dict[str, str]) -> Address:
    return server["ip"], int(server["port"])


def _is_down(server: dict[str, str]) -> bool:
    return "s_down" in server["flags"]
