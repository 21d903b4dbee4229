"""A Redis of its own with a cluster on it, and the gauges that the benchmarks read."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.cluster import Cluster
from tests.support.processes import Process
from tests.support.redis_server import RedisServer

PATIENCE = 1800


@dataclass
class Rig:
    server: RedisServer
    cluster: Cluster

    def redis_bytes(self) -> int:
        """Data only: not the buffers of clients or of the append-only file."""
        keys = list(self.server.client.scan_iter(count=10_000))
        with self.server.client.pipeline(transaction=False) as each:
            for key in keys:
                each.memory_usage(key, samples=0)
            return sum(size or 0 for size in each.execute())

    def commands(self) -> int:
        return self.server.client.info("stats")["total_commands_processed"]


@contextlib.contextmanager
def rig(*redis_options: str, **env: object) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder, *redis_options) as server:
        cluster = Cluster(server.url, folder, **env)
        try:
            yield Rig(server, cluster)
        finally:
            with contextlib.redirect_stdout(io.StringIO()):  # the processes' logs
                cluster.__exit__()


def family(process: Process) -> list[psutil.Process]:
    parent = psutil.Process(process.pid)
    return [parent, *parent.children()]


def cpu_seconds(*processes: Process) -> float:
    return sum(sum(each.cpu_times()[:2]) for process in processes for each in family(process))


def megabytes(process: Process) -> float:
    return sum(each.memory_info().rss for each in family(process)) / 1e6


def peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


@contextlib.contextmanager
def meter(*processes: Process) -> Iterator[dict[str, float]]:
    """Filled in on exit with the seconds that passed, and the CPU seconds of these processes and this one."""
    reading: dict[str, float] = {}
    began, cpu = time.perf_counter(), cpu_seconds(*processes) + time.process_time()
    yield reading
    reading.update(seconds=time.perf_counter() - began, cpu=cpu_seconds(*processes) + time.process_time() - cpu)


def require(condition: bool, what: str) -> None:
    if not condition:
        raise AssertionError(f"wrong result: {what}")
