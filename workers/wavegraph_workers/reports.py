"""Sending what one start of a node reports, in the order in which it was reported."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

from wavegraph.model.facts import Emitted, Report
from wavegraph.model.state import Ref
from wavegraph.store.leases import Lease, Leases

_LONGEST_BACKLOG = 1_000


class Reporter:
    """A node's channel on a worker. What is emitted on an event loop is sent by a thread, so that the loop goes on."""

    def __init__(self, lease: Lease, leases: Leases, insist: Callable[[Callable[[], bool]], bool]) -> None:
        self.awaited = False
        """Whether a coordinator should hear of the outcome at once."""
        self._lease = lease
        self._leases = leases
        self._retry_forever = insist
        self._backlog: deque[tuple[Report, dict[Ref, str]]] = deque()
        self._lock = threading.Lock()
        self._sent = 0
        self._is_wanted = True

    def __call__(self, report: Report, values: dict[Ref, str], private: dict[str, Any] | None = None) -> bool:
        """Whether it was accepted. For an emit on a loop, whether the last report that was sent was accepted."""
        if isinstance(report, Emitted) and asyncio._get_running_loop() and len(self._backlog) < _LONGEST_BACKLOG:
            self._backlog.append((report, values))
            self._sender.submit(self._catch_up)
            return self._is_wanted
        self._catch_up()
        with self._lock:
            return self._send(report, values, private or {})

    @cached_property
    def _sender(self) -> ThreadPoolExecutor:
        """Its thread ends when the reporter is dropped."""
        return ThreadPoolExecutor(1, "wavegraph-emit")

    def _catch_up(self) -> None:
        """A report leaves the backlog only once it is sent, so an error in the thread recurs for the next caller."""
        with self._lock:
            for _ in range(len(self._backlog)):
                if self._is_wanted:
                    self._send(*self._backlog[0], {})
                self._backlog.popleft()

    def _send(self, report: Report, values: dict[Ref, str], private: dict[str, Any]) -> bool:
        """Under the lock, so that the reports' numbers arrive in order."""
        self._sent += 1
        send = partial(self._leases.report, self._lease, self._sent, report, values, private, awaited=self.awaited)
        self._is_wanted = self._retry_forever(send)
        return self._is_wanted
