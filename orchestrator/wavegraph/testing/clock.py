"""The test kit's clock, which jumps to the next timer."""

from __future__ import annotations

import time
from contextlib import ExitStack
from importlib.util import find_spec


class SkippingClock(ExitStack):
    """Runs at the real pace between skips. At the end of its `with` block, the process has its own time back."""

    def __init__(self) -> None:
        super().__init__()
        self.ahead = 0.0
        """The seconds by which it is ahead of `time.time()`."""
        self.is_process_behind = False
        """Whether a skip should have moved the process's time, and could not."""

    def now(self) -> float:
        return time.time() + self.ahead

    def skip_to(self, due: float, *, in_process: bool) -> None:
        """With `in_process`, `time.time()` and `datetime.now()` move too, if time-machine is installed."""
        if due <= self.now():
            return
        if in_process and not find_spec("time_machine"):
            self.is_process_behind = True
        elif in_process:
            import time_machine

            self.close()
            self.enter_context(time_machine.travel(due))
        self.ahead = due - time.time()
