"""The calls in this process that wait for a permit. Each asks Redis again only when its turn may have come.

The sweep notifies a call when it reserves a permit for it. But a notification can be lost, coordinators of the first
release send none, and a request is dropped if its lease expires. So every few seconds one waiter checks, with one
command, that all the requests for its quota are still waiting, and wakes the calls whose requests are not.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from wavegraph.store.database import Database
from wavegraph.store.notifier import RECHECK_SECONDS, Notifier


@dataclass
class _Group:
    """The waiters for one quota."""

    waiters: dict[str, Waiter] = field(default_factory=dict)
    """By request."""
    checked_at: float = field(default_factory=time.monotonic)


@dataclass
class Waiter:
    quota_key: str
    request: str
    group: _Group
    notified: threading.Event = field(default_factory=threading.Event)
    wake: Callable[[], object] | None = None
    must_poll: bool = False
    """It has missed a reservation, so no notification reaches it."""
    must_check: bool = False
    """The group's check has fallen to it."""
    is_subscribed: bool = False
    subscription: ExitStack = field(default_factory=ExitStack)

    def should_ask(self) -> bool:
        if (now := time.monotonic()) - self.group.checked_at >= RECHECK_SECONDS:
            self.group.checked_at, self.must_check = now, True
        return self.must_poll or self.must_check or self.notified.is_set()

    def notify(self) -> None:
        self.notified.set()
        if self.wake:
            self.wake()

    def on_subscribed(self) -> None:
        """A notification may have come before this. After a reconnection, the group's check finds that out for all."""
        if self.is_subscribed:
            self.group.checked_at = -RECHECK_SECONDS
        else:
            self.is_subscribed = True
            self.notify()


class PermitWaiters:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._notifier = Notifier(database)
        self._lock = threading.Lock()
        self._groups: dict[str, _Group] = {}

    def add(self, quota_key: str, request: str, call: str) -> Waiter:
        with self._lock:
            group = self._groups.setdefault(quota_key, _Group())
            waiter = group.waiters[request] = Waiter(quota_key, request, group)
        channel = self._database.keys.permit_channel(call)
        waiter.subscription.enter_context(self._notifier.subscribed(channel, waiter.notify, waiter.on_subscribed))
        return waiter

    def remove(self, waiter: Waiter) -> None:
        waiter.subscription.close()
        with self._lock:
            del waiter.group.waiters[waiter.request]
            if not waiter.group.waiters:
                del self._groups[waiter.quota_key]

    def check(self, checker: Waiter) -> None:
        """Wake each call of the checker's group whose request no longer waits in Redis."""
        with self._lock:
            waiters = dict(checker.group.waiters)
        positions = self._database.command("ZMSCORE", self._database.keys.limit_waiting(checker.quota_key), *waiters)
        checker.must_check = False
        for waiter, position in zip(waiters.values(), positions, strict=True):
            if position is None:
                waiter.notify()
