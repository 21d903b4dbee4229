"""What differs between the pools: how to tell whether a node is alive, and how to stop it."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Protocol

import psutil

from wavegraph.store.leases import Verdict
from wavegraph_workers.task import NodeTask


class Slots(Protocol):
    def verdict(self, token: str, pid: int) -> Verdict | None:
        """`None` for a holder that is frozen: its lease is left to run out, unless it thaws in time."""

    def stop(self, token: str, pid: int) -> None: ...

    def disown(self) -> None:
        """Called by a task whose outcome was refused."""


class Processes:
    """Prefork. The parent runs no user code, so a node that holds the GIL keeps its lease."""

    def verdict(self, token: str, pid: int) -> Verdict | None:
        child = self._child(pid)
        with suppress(psutil.NoSuchProcess):
            if child and (status := child.status()) != psutil.STATUS_ZOMBIE:
                return None if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) else "alive"
        return "dead"

    def stop(self, token: str, pid: int) -> None:
        if child := self._child(pid):
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def disown(self) -> None:
        """The parent is about to kill this process for that ticket, so it must not take up another."""
        os._exit(0)

    def _child(self, pid: int) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).ppid() == os.getpid():
                return process
        return None


class Threads:
    """A thread cannot be killed, so a node is told through `ctx.cancelled`."""

    def __init__(self, task: NodeTask) -> None:
        self._task = task

    def verdict(self, token: str, pid: int) -> Verdict | None:
        return "alive" if token in self._task.jobs else "dead"

    def stop(self, token: str, pid: int) -> None:
        if (job := self._task.jobs.get(token)) and job.visit:
            job.visit.stop()

    def disown(self) -> None:
        pass
