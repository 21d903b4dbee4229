"""Sends a running node's reports to Redis, in order."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from typing import Any

from wavegraph.model.facts import Emitted, Report
from wavegraph.model.state import Ref
from wavegraph.store.batcher import Reply
from wavegraph.store.leases import Lease, Leases

_LONGEST_BACKLOG = 1_000


class Reporter:
    """Sends one task's reports."""

    def __init__(self, lease: Lease, leases: Leases) -> None:
        self.awaited = False
        """Whether a coordinator should hear of the outcome at once."""
        self._lease = lease
        self._leases = leases
        self._backlog: deque[Reply[bool]] = deque()
        """The replies that nobody waits for, and that have not been looked at."""
        self._lock = threading.Lock()
        self._sent = 0
        self._is_wanted = True

    def report(self, report: Report, values: dict[Ref, str]) -> bool:
        """Send a report, and return whether it was accepted.

        An emit on an event loop is only queued, so it returns whether the last report that was sent was accepted.
        """
        reply = self.send(report, values)
        if isinstance(report, Emitted) and asyncio._get_running_loop() and len(self._backlog) < _LONGEST_BACKLOG:
            self._backlog.append(reply)
            reply.start()
        else:
            self._is_wanted = reply.result()
        return self._is_wanted

    def send(self, report: Report, values: dict[Ref, str], private: dict[str, Any] | None = None) -> Reply[bool]:
        """Queue a report, behind the earlier ones. It raises the error of an emit that was only queued."""
        with self._lock:
            while self._backlog and self._backlog[0].done():
                self._is_wanted = self._backlog.popleft().result()
            self._sent += 1
            return self._leases.report(self._lease, self._sent, report, values, private or {}, awaited=self.awaited)
