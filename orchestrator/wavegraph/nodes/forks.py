"""Ends a child that user code forks where that code ends, before it can return into its copy of our own code."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")

NODE_LOOP: ContextVar[asyncio.AbstractEventLoop] = ContextVar("wavegraph_loop")
"""The loop of the current async node or hook. The tasks that it spawns and its `to_thread` calls inherit this."""

_FORKING = threading.local()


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
    """Raise in a forked child. Its report would share a number with the node's next, which would be dropped."""
    if os.getpid() != node_pid:
        raise RuntimeError("a process that a node has forked cannot emit or journal a step. Leave that to the node.")


def _before_fork() -> None:
    """Note what user code is forking from, because asyncio forgets its running loop in the child."""
    if loop := NODE_LOOP.get(None):
        running = asyncio._get_running_loop()
        if running is None or running is loop:
            _FORKING.origin = loop, running and asyncio.current_task()


def _after_fork_in_child() -> None:
    """Make the child exit with the spawned task or `to_thread` call that forked it.

    We cannot wrap those in `EndingForks`, because the loop may be the application's. Each schedules a callback on the
    loop at the moment it ends, so the child's copy of the loop exits there, before any other task can run.
    """
    loop, task = vars(_FORKING).pop("origin", (None, None))
    if task:
        task.add_done_callback(lambda _: None)  # so that there is a callback to schedule
        loop.call_soon = partial(_exit_or_schedule, loop.call_soon, task)
    elif loop:
        loop.call_soon_threadsafe = partial(_exit_or_schedule, loop.call_soon_threadsafe, None)


def _exit_or_schedule(schedule: Callable[..., T], task: asyncio.Task[Any] | None, *args: Any, **kwargs: Any) -> T:
    """A `to_thread` call has no task. asyncio passes its future as an argument of the callback."""
    for future in [task] if task else [each for each in args if isinstance(each, Future)]:
        if future.done():
            _exit(SystemExit(1) if future.cancelled() else future.exception() or SystemExit())
    return schedule(*args, **kwargs)


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: vars(_FORKING).clear(), after_in_child=_after_fork_in_child
)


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
