"""`EmbeddedCluster`: a server, coordinators and workers, each started by the command that a deployment would use."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, Self

from wavegraph.client import Client, cluster_of
from wavegraph.client.fleet import local_processes
from wavegraph.embedded import server
from wavegraph.embedded.group import Group, Process

PREFIX = "wavegraph"

_GRACE_SECONDS = 1
_STOP_SECONDS = 5


class EmbeddedCluster:
    """A context manager. Inside it every process is ready, and `client` and `url` are set."""

    url: str
    client: Client
    folder: Path
    blobs: str

    def __init__(
        self,
        modules: Iterable[str],
        *,
        data: Path | None = None,
        workers: int = 1,
        coordinators: int = 1,
        pool: Literal["prefork", "threads", "asyncio"] = "prefork",
        concurrency: int = 4,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        quiet: bool = False,
    ) -> None:
        """Without `data`, runs are kept in a temporary folder. If `quiet`, processes log there instead of to stderr."""
        self._worker_arguments = ["--pool", pool, "--concurrency", str(concurrency), "--", *modules]
        self._data = data
        self._counts = {"worker": workers, "coordinator": coordinators}
        self._env = dict(env or {})
        self._cwd = cwd
        self._is_quiet = quiet

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = (self._data or Path(stack.enter_context(TemporaryDirectory(prefix="wavegraph-")))).absolute()
            self._group = Group(scratch=None if self._data else self.folder)
            stack.callback(self._group.kill)
            self.url = server.start_server(self._group, self.folder)
            self.blobs = (os.environ | self._env).get("WAVEGRAPH_BLOBS") or str(self.folder / "blobs")
            self.client = stack.enter_context(Client(self.url, prefix=PREFIX, blobs=self.blobs, archive=""))
            for process in [self._start(role) for role, count in self._counts.items() for _ in range(count)]:
                self._wait_for(process)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        """Stop Redis last, because workers need it to release their tasks. Ctrl-C skips the waiting."""
        with self._stack:
            self._group.ask_to_stop(("worker", "coordinator"), _STOP_SECONDS)
            self._group.ask_to_stop((server.ROLE,), _STOP_SECONDS)

    def processes(self, role: Literal["coordinator", "worker"]) -> list[Process]:
        return [process for process in self._group.processes if process.role == role and process.should_run]

    def add(self, role: Literal["coordinator", "worker"]) -> Process:
        """Start one more, and wait until it is ready."""
        return self._wait_for(self._start(role))

    def check(self) -> None:
        """Raise if a process has ended without being asked to."""
        for process in self._group.processes:
            process.check()

    def _start(self, role: str) -> Process:
        # -P keeps the current folder off sys.path, where a project's celery.py would hide Celery.
        command = [sys.executable, "-P", "-m", "wavegraph", role, *(self._worker_arguments if role == "worker" else ())]
        ours = {
            "WAVEGRAPH_URL": self.url,
            "WAVEGRAPH_PREFIX": PREFIX,
            "WAVEGRAPH_BLOBS": self.blobs,
            "WAVEGRAPH_ARCHIVE": "",  # It would be that of a real cluster, whose runs this one would take for its own.
            "WAVEGRAPH_GRACE_SECONDS": str(_GRACE_SECONDS),
            "WAVEGRAPH_DEVELOPMENT": "1",
            "PYTHONUNBUFFERED": "1",
        }
        log = self.folder / f"{role}-{len(self._group.processes)}.log" if self._is_quiet else None
        return self._group.start(role, command, os.environ | self._env | ours, log=log, cwd=self._cwd)

    def _wait_for(self, process: Process) -> Process:
        process.wait_until(lambda: process.pid in local_processes(cluster_of(self.client)))
        return process
