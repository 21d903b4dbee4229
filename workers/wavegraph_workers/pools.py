"""What differs between the pools: how a task waits, how to tell whether its node is alive, and how to stop it."""

from __future__ import annotations

import contextvars
import logging
import mmap
import os
import signal
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil
from billiard.process import current_process

from wavegraph.model.commands import Task
from wavegraph.nodes.calls import CALL_THREADS
from wavegraph.nodes.handover import result_of
from wavegraph.nodes.program import Program
from wavegraph.nodes.threads import ThreadPool
from wavegraph.nodes.visit import Delivery, Visit
from wavegraph.store.leases import Lease, LeaseStatus

T = TypeVar("T")

logger = logging.getLogger("wavegraph")

_SLOT = struct.Struct("q64p256p")  # a process id, its token, and what it is doing


@dataclass
class Job:
    """A task that this process is working on."""

    lease: Lease
    title: str = "a node"
    visit: Visit | None = None
    is_stopped: bool = False


class Slots(ABC):
    """Tracks which task each slot runs. The heartbeat calls `verdict` and `stop`, and the node task the others.

    By default a slot has a thread to itself, so its coroutines block and never suspend.
    """

    def deferred(self, program: Program) -> set[str]:
        """The names of the nodes that may have to wait in their slot, which must not count against their timeout."""
        return set()

    async def wait(self, reply: Future[T]) -> T:
        return reply.result()

    async def call(self, function: Callable[[], T]) -> T:
        """Call a function that may block."""
        return function()

    async def run(self, visit: Visit, task: Task, context: contextvars.Context) -> Delivery:
        return context.run(visit.run)

    @abstractmethod
    def occupied_by(self, job: Job) -> AbstractContextManager[None]: ...

    @abstractmethod
    def set_title(self, job: Job) -> None:
        """Record the job's title, for the log."""

    @abstractmethod
    def abandon(self, job: Job) -> None:
        """Stop a job whose outcome was refused, because its lease has been revoked."""

    @abstractmethod
    def verdict(self, token: str, pid: int) -> LeaseStatus | None:
        """Whether the task still runs. `None` if its process is suspended, so that the lease may expire."""

    @abstractmethod
    def stop(self, token: str, pid: int) -> None:
        """Stop the task that has this token, if it is still running."""


class Processes(Slots):
    """The slots of the prefork pool. The parent runs no user code, so a node that holds the GIL keeps its lease.

    Each child writes its token to shared memory. Redis's record is not enough: after a failover it may have lost an
    outcome, and the lease of a child that has moved on would be renewed for ever.
    """

    def __init__(self, most: int) -> None:
        self._slots = mmap.mmap(-1, _SLOT.size * most)

    @contextmanager
    def occupied_by(self, job: Job) -> Iterator[None]:
        # A SIGTERM to the whole group is for the parent, which drains. Celery's handler would fail the node.
        handler = signal.signal(signal.SIGTERM, lambda *_: None)
        self.set_title(job)
        try:
            yield
        finally:
            self._write_slot("", "")
            signal.signal(signal.SIGTERM, handler)

    def set_title(self, job: Job) -> None:
        self._write_slot(job.lease.token, job.title)

    def abandon(self, job: Job) -> None:
        """Exit now. The parent is about to kill this process for that task, so it must not start another."""
        _log_stop(job.title)
        os._exit(0)

    def verdict(self, token: str, pid: int) -> LeaseStatus | None:
        if self._slot_of(pid)[1] == token:
            with suppress(psutil.NoSuchProcess):
                if (status := psutil.Process(pid).status()) != psutil.STATUS_ZOMBIE:
                    return None if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) else "alive"
        return "dead"

    def stop(self, token: str, pid: int) -> None:
        """Kill the child that runs the task, and any processes that its node has started."""
        offset, slot_token, title = self._slot_of(pid)
        if slot_token == token:
            _log_stop(title)
            _SLOT.pack_into(self._slots, offset, 0, b"", b"")
            with suppress(psutil.NoSuchProcess):
                child = psutil.Process(pid)
                kill_all([child, *child.children(recursive=True)])

    def on_child_exit(self, pid: int, cause: str) -> None:
        """Clear the slot of a child that has died, because its process id may be used again."""
        offset, token, title = self._slot_of(pid)
        if token:
            logger.warning("process %d died (%s) while it ran %s", pid, cause, title)
            _SLOT.pack_into(self._slots, offset, 0, b"", b"")

    def _write_slot(self, token: str, title: str) -> None:
        offset = current_process().index * _SLOT.size  # type: ignore[attr-defined]
        # Not `pack_into`, which first blanks the token that the parent may be reading.
        self._slots[offset : offset + _SLOT.size] = _SLOT.pack(os.getpid(), token.encode(), title.encode())

    def _slot_of(self, pid: int) -> tuple[int, str, str]:
        for index, (owner, token, title) in enumerate(_SLOT.iter_unpack(self._slots[:])):
            if owner == pid:
                return index * _SLOT.size, token.decode(), title.decode(errors="replace")
        return 0, "", ""


class Threads(Slots):
    """The slots of the threads pool. A thread cannot be killed, so a node is told through `ctx.cancelled`."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}

    @contextmanager
    def occupied_by(self, job: Job) -> Iterator[None]:
        self._jobs[job.lease.token] = job
        try:
            yield
        finally:
            del self._jobs[job.lease.token]

    def set_title(self, job: Job) -> None:
        pass

    def abandon(self, job: Job) -> None:
        if not job.is_stopped:
            _log_stop(job.title)
        job.is_stopped = True

    def verdict(self, token: str, pid: int) -> LeaseStatus | None:
        return "alive" if token in self._jobs else "dead"

    def stop(self, token: str, pid: int) -> None:
        if (job := self._jobs.get(token)) and job.visit:
            self.abandon(job)
            job.visit.stop()


class Coroutines(Threads):
    """The slots of the asyncio pool. A task is a coroutine on one loop, and only plain code takes a thread."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._node_threads = ThreadPool(threads)
        self._call_threads = ThreadPool(threads)
        """For all other plain code. Plain nodes may wait for async ones, so they must not be able to take these."""
        self._has_warned = False

    def deferred(self, program: Program) -> set[str]:
        timed = (name for name, spec in program.topology.runnable.items() if spec.timeout)
        return set(filter(program.is_plain, timed)).union(*map(self.deferred, program.subgraphs.values()))

    async def wait(self, reply: Future[T]) -> T:
        return await result_of(reply)

    async def call(self, function: Callable[[], T]) -> T:
        return await result_of(self._call_threads.submit(function))

    async def run(self, visit: Visit, task: Task, context: contextvars.Context) -> Delivery:
        threads = self._node_threads if task.stage == "run" else self._call_threads
        if not visit.is_plain:
            context.run(CALL_THREADS.set, self._call_threads)
        elif threads is self._node_threads and threads.is_full and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "the plain node %r waits for a thread: all %d are busy. If that is common, "
                "raise --threads, or give plain nodes a queue that a prefork worker serves.",
                *(task.node, threads.most),
            )
        return await visit.arun(threads, context)


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _log_stop(title: str) -> None:
    logger.info("abandoning %s: it was cancelled, timed out or passed to another worker", title)
