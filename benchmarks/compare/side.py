"""One executor with all its processes, and the rule by which several take turns on one machine."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Client
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks.drivers.serving import SOCKET, Timed
from benchmarks.rig import cpu_seconds, family, require
from benchmarks.work import MARKER, Workload
from benchmarks.workloads import CHAIN
from tests.support.processes import Process, clean_environment
from tests.support.redis_server import RedisServer

T = TypeVar("T")

PATIENCE = 300
_GLANCE, _QUIET, _MOST_GLANCES = 0.1, 0.35, 20
"""A side has settled once it uses under `_QUIET` of a core for `_GLANCE` seconds. One that polls never gets to 0."""


class Side(ExitStack):
    """Leaving it ends all that it started."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.marker = self.folder / "victim"
        self.python: str | Path = sys.executable
        self.env: dict[str, object] = {MARKER: self.marker, SOCKET: self.folder / "driver"}
        self.facts: list[str] = []
        """Its set-up, durability and versions, in words."""
        self.redis: RedisServer | None = None
        self.workers: list[Process] = []
        self._processes: list[Process] = []

    def __exit__(self, *details: object) -> bool:
        self._each(psutil.Process.resume)  # Postgres must be awake to end its children
        return super().__exit__(*details)

    def count(self, process: Process) -> Process:
        """Its CPU is this side's, and it is frozen with the rest."""
        self._processes.append(process)
        return process

    def start(self, *command: object) -> Process:
        process = Process(command, self.folder / f"{len(self._processes)}.log", clean_environment(**self.env))
        self.callback(process.kill)
        return self.count(process)

    def start_worker(self, *arguments: object) -> None:
        """`python -m`, with these arguments."""
        self._worker = (self.python, "-m", *arguments)
        self.add_worker()

    def add_worker(self) -> None:
        self.workers.append(self.start(*self._worker).wait_for_line("serves"))

    def start_driver(self, module: str, *arguments: object) -> None:
        self._driver = self.start(self.python, "-m", f"benchmarks.drivers.{module}", *arguments).wait_for_line("serves")
        self._line = self.enter_context(Client(str(self.env[SOCKET])))
        self.facts.append(", ".join(self._line.recv()))

    def ask(self, workload: Workload, starts: Sequence[float] = ()) -> None:
        self._line.send((workload, starts))

    def answer(self, workload: Workload) -> list[Timed]:
        """What came of `ask`. Every result passes through here, and is checked."""
        try:
            if not self._line.poll(PATIENCE):
                raise TimeoutError
            answers = self._line.recv()
        except (EOFError, OSError):
            raise RuntimeError(f"{self.name} did not finish {workload.title}:\n{self._driver.output()}") from None
        expected = workload.expected()
        for timed in answers:
            outputs = [{key: state.get(key) for key in expected} for state in timed.states]
            require(outputs == [expected] * workload.runs, f"{self.name}, on {workload.title}")
        return answers

    def run(self, workload: Workload, starts: Sequence[float] = ()) -> list[Timed]:
        self.ask(workload, starts)
        return self.answer(workload)

    def measure(self, workload: Workload) -> dict[str, float]:
        """Seconds in all, and the cost of a node, which is steadier on a noisy machine."""
        before, [timed], after = self._counters(), self.run(workload), self._counters()
        nodes = len(workload.expected()) * workload.runs
        return {"seconds": timed.seconds} | {name: (after[name] - before[name]) / nodes for name in after}

    def freeze(self) -> None:
        self._each(psutil.Process.suspend)

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Before the clock starts it does a small run, and catches up on whatever fell due while it was frozen."""
        self._each(psutil.Process.resume)
        self.run(CHAIN.small())
        for _ in range(_MOST_GLANCES):
            before = self._cpu_seconds()
            time.sleep(_GLANCE)
            if self._cpu_seconds() - before < _QUIET * _GLANCE:
                break
        yield
        self.freeze()

    def _counters(self) -> dict[str, float]:
        counters = {"cpu": 1000 * self._cpu_seconds()}
        if self.redis:
            stats = self.redis.client.info("stats")
            counters["redis"] = 1000 * cpu_seconds(self.redis.process)
            counters["trips"] = stats["total_reads_processed"]
            counters["bytes"] = stats["total_net_input_bytes"] + stats["total_net_output_bytes"]
        return counters

    def _cpu_seconds(self) -> float:
        return cpu_seconds(*self._living())

    def _living(self) -> list[Process]:
        return [process for process in self._processes if process.popen.poll() is None]

    def _each(self, send: Callable[[psutil.Process], None]) -> None:
        """One by one, since Postgres's children leave its process group."""
        for process in self._living():
            for member in family(process):
                with suppress(psutil.NoSuchProcess):
                    send(member)


def take_turns(
    sides: Sequence[Side], rounds: int, turn: Callable[[Side], T], warm_up: Callable[[Side], object] | None = None
) -> dict[str, list[T]]:
    """Only one side is awake at a time, and each round starts with the next side. A warm-up round comes first."""
    taken: dict[str, list[T]] = {side.name: [] for side in sides}
    for side in sides:
        with side.awake():
            (warm_up or turn)(side)
    for number in range(rounds):
        for place in range(len(sides)):
            side = sides[(number + place) % len(sides)]
            with side.awake():
                taken[side.name].append(turn(side))
    return taken
