"""A process that a node forks is a copy of ours. It must end where the node's code ends, and report nothing."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

T = TypeVar("T")


class EndingForks:
    """A child that is forked inside this block exits when it leaves the block, as at the end of a script.

    It would otherwise deliver its own outcome as the node's, and then go on to run other nodes. This is a class because
    `contextmanager` assigns to the exceptions that pass through it, which a frozen one refuses.
    """

    def __enter__(self) -> None:
        self._pid = os.getpid()

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if os.getpid() != self._pid:
            _exit(SystemExit() if error is None else error)


def call_ending_forks(function: Callable[[], T]) -> T:
    with EndingForks():
        return function()


def refuse_in_fork(node_pid: int) -> None:
    """A child's report would take the number of the node's next one, which would then be dropped as a repeat."""
    if os.getpid() != node_pid:
        raise RuntimeError("a process that a node has forked cannot emit or journal a step. Leave that to the node.")


def _exit(error: BaseException) -> NoReturn:
    """Exit with the status and message that Python would give, without running the parent's `atexit` handlers."""
    status = 1
    try:
        if not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            status = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
    finally:
        os._exit(status)
