"""A Redis of its own with a cluster on it, and the gauges that the benchmarks read."""

import contextlib
import ctypes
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

_LIBC = ctypes.CDLL(None)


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
    return [parent, *parent.children(recursive=True)]


@contextlib.contextmanager
def frozen(*processes: Process) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.freeze()
            stack.callback(process.thaw)
        yield


def cpu_seconds(*processes: Process) -> float:
    """With that of their children, living or not."""
    return sum(_cpu_seconds(each) for process in processes for each in family(process))


def _cpu_seconds(process: psutil.Process) -> float:
    """From its CPU clock, since `cpu_times` counts in steps of 10 ms, which is as long as some whole runs take."""
    clock = ctypes.c_int()
    with contextlib.suppress(OSError, psutil.NoSuchProcess):
        if _LIBC.clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0:
            times = process.cpu_times()
            return time.clock_gettime(clock.value) + times.children_user + times.children_system
    return 0  # it has just ended, and is now counted with its parent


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
