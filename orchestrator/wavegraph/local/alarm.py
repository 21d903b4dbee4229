"""Keeps time for a run that has no thread of its own. It borrows one only once it is set."""

from __future__ import annotations

import math
import queue
import time
from collections.abc import Callable

from wavegraph.nodes.threads import in_thread, waitable


class Alarm:
    """It is never put back, so that a row of timeouts does not wake it for each. Set it again when it has gone off."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._due = math.inf
        self._is_kept = False
        self._is_wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def ring_by(self, due: float) -> None:
        if due < self._due:
            self._due = due
            self._is_wanted.put(True)
            if not self._is_kept:
                self._is_kept = True
                in_thread(self._keep)

    def close(self) -> None:
        self._is_wanted.put(False)

    def _keep(self) -> None:
        while True:
            try:
                if not self._is_wanted.get(timeout=waitable(self._due - time.time())):
                    return
            except queue.Empty:
                self._due = math.inf
                self._ring()
