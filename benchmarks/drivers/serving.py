"""What every driver does: take a request from the harness over a Unix socket, and time it."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from multiprocessing.connection import Listener

from benchmarks.work import Workload

SOCKET = "BENCH_SOCKET"
Run = Callable[[Workload], list[dict]]


@dataclass(frozen=True)
class Timed:
    """The times are `time.monotonic()`, which all processes share."""

    began: float
    ended: float
    states: list[dict]

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def serve(run: Run, *packages: str) -> None:
    """A request is a workload, and the seconds from now at which to start it; or none, to start it once."""
    with Listener(os.environ[SOCKET]) as listener:
        print("serves", flush=True)
        with listener.accept() as harness:
            harness.send([f"{package} {version(package)}" for package in packages])
            while True:
                workload, starts = harness.recv()
                workload.payload()  # made before the clock starts
                harness.send(_on_time(run, workload, starts) if starts else [_timed(run, workload, time.monotonic())])


def _on_time(run: Run, workload: Workload, starts: list[float]) -> list[Timed]:
    """A run neither waits for an earlier one nor gains from starting late: its clock starts when it is due."""
    zero, futures = time.monotonic(), []
    with ThreadPoolExecutor(len(starts)) as threads:
        for start in starts:
            time.sleep(max(0, zero + start - time.monotonic()))
            futures.append(threads.submit(_timed, run, workload, zero + start))
    return [future.result() for future in futures]


def _timed(run: Run, workload: Workload, began: float) -> Timed:
    states = run(workload)
    return Timed(began, time.monotonic(), states)
