"""Keeps a step that kills or hangs its coordinator from doing so to the next.

`read.lua` notes when a step began. If it has not been committed a second later, its coordinator may have died of it, or
of anything else. So the step is taken again in a child process, while the coordinator goes on with other runs. Only a
child that dies before its coordinator counts as an error of the run, and no deploy or lost machine looks like that.

All the runs of a batch have the note. Each gets a child of its own, so only the one that is to blame gets an error.
"""

from __future__ import annotations

import faulthandler
import logging
import os
import resource
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

logger = logging.getLogger("wavegraph")

_RACE_SECONDS = 0.01
"""Coordinators that begin the same step within this time all take it. A later one leaves it to them."""
_SUSPECT_SECONDS = 1
_MOST_CHILDREN = 4
_PATIENCE = 5
"""A child that is blocked uses no CPU. It is killed after this many times the limit on CPU time."""

_PROCESS = Path("/proc/self")
_CGROUP = Path("/sys/fs/cgroup")


@dataclass
class _Child:
    pid: int
    checked: float
    age: float = 0
    """For how long the coordinator has seen it run. A time in which both were frozen does not count."""


class Supervisor:
    def __init__(self, max_seconds: float, advance: Callable[[str], object]) -> None:
        """`advance` is called in the child, with a run's uid."""
        self._max_seconds = max_seconds
        self._advance = advance
        self._children: dict[str, _Child] = {}

    @contextmanager
    def time_limit(self) -> Iterator[None]:
        """Have the kernel end this process if the block takes too much CPU time, which works inside C code too."""
        signal.setitimer(signal.ITIMER_VIRTUAL, self._max_seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def takes_over(self, uid: str, begun_ago: float) -> bool:
        """Whether the caller must leave the run's step alone. If the step is suspect, this starts its child."""
        if begun_ago >= _SUSPECT_SECONDS and uid not in self._children and len(self._children) < _MOST_CHILDREN:
            pid = os.fork()
            if pid == 0:
                self._be_child(uid)
            self._children[uid] = _Child(pid, time.monotonic())
        return begun_ago >= _RACE_SECONDS

    def lacks_child(self, uid: str, begun_ago: float) -> bool:
        """Whether the step is suspect, and `takes_over` had no child to spare for it."""
        return begun_ago >= _SUSPECT_SECONDS and uid not in self._children

    def deaths(self) -> Iterator[tuple[str, str]]:
        """Forget the children that have ended. Yields the run's uid and the cause for each that was killed."""
        for uid, child in list(self._children.items()):
            now = time.monotonic()
            child.age, child.checked = child.age + min(now - child.checked, 1), now
            is_blocked = child.age > _PATIENCE * self._max_seconds
            if is_blocked:
                os.kill(child.pid, signal.SIGKILL)
            has_ended, status = os.waitpid(child.pid, os.WNOHANG)
            if has_ended:
                del self._children[uid]
                if os.WIFSIGNALED(status):
                    yield uid, self._cause(signal.SIGVTALRM if is_blocked else os.WTERMSIG(status))

    def close(self) -> None:
        while self._children:
            _, child = self._children.popitem()
            os.kill(child.pid, signal.SIGKILL)
            os.waitpid(child.pid, 0)

    def _cause(self, number: int) -> str:
        if number == signal.SIGVTALRM:
            return f"TimeoutError: one step took over {self._max_seconds:g} s (WAVEGRAPH_MAX_STEP_SECONDS)"
        hint = ", as when memory runs out" if number == signal.SIGKILL else ""
        return f"ChildProcessError: one step killed its process with signal {number}{hint}"

    def _be_child(self, uid: str) -> NoReturn:
        try:
            _limit_memory()
            with self.time_limit():
                self._advance(uid)
        except Exception as error:  # This is no error of the run's, which `advance` records itself.
            logger.warning("a step in a child process is left for later: %s", error)
        finally:
            os._exit(0)  # The coordinator's connections and exit handlers are not the child's to close or run.


def prepare_signals() -> None:
    """Undo any inherited disregard of the signals used here, and write the stack when `time_limit` ends the process."""
    for number in (signal.SIGCHLD, signal.SIGVTALRM):
        signal.signal(number, signal.SIG_DFL)
    faulthandler.register(signal.SIGVTALRM, file=2, chain=True)


def _limit_memory() -> None:
    """Make this process, and not its coordinator, the one that runs out of memory. It does nothing outside Linux."""
    with suppress(OSError):
        (_PROCESS / "oom_score_adj").write_text("1000")
    # The kernel may kill all of a container's processes together, so this one must get a `MemoryError` before that.
    with suppress(OSError, ValueError):  # The limit is "max" if there is none.
        room = int((_CGROUP / "memory.max").read_text()) - _number(_CGROUP / "memory.stat", "anon")
        limit = _number(_PROCESS / "status", "VmData:") * 1024 + room * 3 // 4
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _number(path: Path, name: str) -> int:
    words = path.read_text().split()
    return int(words[words.index(name) + 1])
