"""The time of a run in one process. The test kit replaces it with a clock that skips."""

from __future__ import annotations

import time


class Clock:
    def now(self) -> float:
        return time.time()

    def idle_until(self, due: float) -> None:
        """Called on the driver's thread when no node is running, before it waits for the timer that is due then."""


REAL_TIME = Clock()
