"""Sends a running node's reports to Redis, in order."""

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
    """Sends one task's reports. A thread sends those that are emitted on an event loop, so as not to block it."""

    def __init__(self, lease: Lease, leases: Leases, retry_forever: Callable[[Callable[[], bool]], bool]) -> None:
        self.awaited = False
        """Whether a coordinator should hear of the outcome at once."""
        self._lease = lease
        self._leases = leases
        self._retry_forever = retry_forever
        self._backlog: deque[tuple[Report, dict[Ref, str]]] = deque()
        self._lock = threading.Lock()
        self._sent = 0
        self._is_wanted = True

    def __call__(self, report: Report, values: dict[Ref, str], private: dict[str, Any] | None = None) -> bool:
        """Send a report, and return whether it was accepted.

        An emit on an event loop is only queued, so it returns whether the last report that was sent was accepted.
        """
        if isinstance(report, Emitted) and asyncio._get_running_loop() and len(self._backlog) < _LONGEST_BACKLOG:
            self._backlog.append((report, values))
            self._sender.submit(self._send_backlog)
            return self._is_wanted
        self._send_backlog()
        with self._lock:
            return self._send(report, values, private or {})

    @cached_property
    def _sender(self) -> ThreadPoolExecutor:
        """The thread that sends the backlog. It ends when the reporter is garbage-collected."""
        return ThreadPoolExecutor(1, "wavegraph-emit")

    def _send_backlog(self) -> None:
        """Send the queued reports. One that raises stays queued, so the node meets the error at its next report."""
        with self._lock:
            for _ in range(len(self._backlog)):
                if self._is_wanted:
                    self._send(*self._backlog[0], {})
                self._backlog.popleft()

    def _send(self, report: Report, values: dict[Ref, str], private: dict[str, Any]) -> bool:
        """Send one report. The caller holds the lock, so that the reports' numbers arrive in order."""
        self._sent += 1
        send = partial(self._leases.report, self._lease, self._sent, report, values, private, awaited=self.awaited)
        self._is_wanted = self._retry_forever(send)
        return self._is_wanted
