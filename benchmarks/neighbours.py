"""What a bad neighbour costs small runs, which have two nodes and arrive at a steady rate.

They share Redis and the coordinators with the neighbour, and have a worker of their own. All the processes share this
machine's cores, so a neighbour's worker that would use them all runs at a low priority, which keeps the small runs'
slots free in fact. A wrong result makes the exit status 1. A missed target is only reported.
"""

import argparse
import os
import statistics
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks.compare.table import verdict
from benchmarks.neighbour_graphs import PERMITS
from benchmarks.rig import Rig, frozen, require, rig
from tests.support.processes import Process
from tests.support.waiting import wait_for
from wavegraph import Run

Neighbour = Callable[[Rig, int], AbstractContextManager[None]]
"""Takes the rig and `--shrink`. It is at work for as long as it is entered, and checks its own results."""

_GRAPHS = "benchmarks.neighbour_graphs"
_RUNS_A_SECOND = 10
_TARGET = 3
_PATIENCE = 20
_SLOW_MILLISECONDS = 5
_NICENESS = 10


@contextmanager
def alone(on: Rig, shrink: int) -> Iterator[None]:
    """no neighbour"""
    yield


@contextmanager
def transcripts(on: Rig, shrink: int) -> Iterator[None]:
    """two transcripts of 1 MB that grow by 1 kB a wave, one of them with a pause before each"""
    _nice(_neighbours_worker(on))
    said = [f"{number}".ljust(1_000, ".") for number in range(1_000 // shrink)]
    runs = [on.cluster.client.submit("chat", {"said": said, "until": 10**6, "pauses": each}) for each in (False, True)]

    def answer() -> None:
        [question] = wait_for(runs[1].interrupts, "a question", _PATIENCE)
        runs[1].answer(question.id, True)

    with _repeating(answer):
        yield
    require(all(len(run.state()["said"]) > len(said) and run.status() != "failed" for run in runs), "the transcripts")


@contextmanager
def oversized(on: Rig, shrink: int) -> Iterator[None]:
    """in turn, a map of 36 results of 15 MB, and a list that grows past the limit"""
    _nice(_neighbours_worker(on))

    def overflow() -> None:
        for graph in ("huge", "hoard"):
            run = on.cluster.client.submit(graph, {"items": list(range(36))})
            wait_for(lambda run=run: run.status() == "failed", f"{graph} to fail", _PATIENCE)
            require("WAVEGRAPH_MAX_VALUE_BYTES" in str(run.explain()), f"why {graph} failed")
            run.delete()

    with _repeating(overflow):
        yield


@contextmanager
def failing_steps(on: Rig, shrink: int) -> Iterator[None]:
    """runs whose every step fails, 20 at a time"""
    _neighbours_worker(on)

    def damage() -> None:
        runs = [on.cluster.client.submit("asking", {"n": n}) for n in range(20 // shrink)]
        for run in runs:
            [question] = run.result(_PATIENCE)["_interrupts"]
            on.server.client.rpush(f"{on.cluster.prefix}:run:{run._uid}:inbox", "no fact")
            run.answer(question["id"], True)
        for run in runs:
            wait_for(lambda run=run: run.status() == "failed", "a damaged run to fail", _PATIENCE)

    with _repeating(damage):
        yield


@contextmanager
def nested_maps(on: Rig, shrink: int) -> Iterator[None]:
    """a map of 300 maps of 300 items"""
    _neighbours_worker(on)
    with _unfinished(_submit_nested(on, shrink)):
        yield


@contextmanager
def clearing_up(on: Rig, shrink: int) -> Iterator[None]:
    """such a map, which is forked, cancelled and deleted again and again"""
    _neighbours_worker(on)

    def clear_up() -> None:
        run = _submit_nested(on, shrink)
        wait_for(partial(_queued, on, "nested"), "the map's tasks", _PATIENCE)
        fork = run.fork(0)
        require(run.cancel() and run.result(_PATIENCE)["_status"] == "cancelled", "the cancelled map")
        run.delete()
        fork.delete(force=True)

    with _repeating(clear_up):
        yield
    require(not on.cluster.client.runs("nested"), "the deleted maps")


@contextmanager
def two_coordinators(on: Rig, shrink: int) -> Iterator[None]:
    """three slow maps of 1,000 items and low priority, sent by two coordinators"""
    second = on.cluster.coordinator(wait=False)
    _neighbours_worker(on)
    second.wait_for_line("is ready")
    with _unfinished(*(on.cluster.client.submit("naps", {"items": [0] * 1_000}, priority="low") for _ in range(3))):
        yield


@contextmanager
def backlog(on: Rig, shrink: int) -> Iterator[None]:
    """2,000 runs of low priority that were submitted while the coordinator was away"""
    _nice(_neighbours_worker(on))
    with frozen(on.cluster.processes[0]):
        runs = [on.cluster.client.submit("tiny", {"n": n}, priority="low") for n in range(2_000 // shrink)]
    yield
    require(runs[0].result(_PATIENCE)["out"] == 0 and not on.cluster.client.runs("tiny", "failed"), "the backlog")


@contextmanager
def stranded_tasks(on: Rig, shrink: int) -> Iterator[None]:
    """100 tasks that wait for the small runs' limit, on a queue whose worker has left"""
    worker, count = _neighbours_worker(on, slots=PERMITS + 1, WAVEGRAPH_GRACE_SECONDS=0), 100 // shrink
    run = on.cluster.client.submit("stranded", {"items": [0] * (PERMITS + count)})
    wait_for(lambda: _waiting_for_permits(on) == count, "the tasks to wait", _PATIENCE)
    worker.popen.terminate()
    worker.wait()
    with _unfinished(run):
        yield


@contextmanager
def waiting_agents(on: Rig, shrink: int) -> Iterator[None]:
    """50 agents that wait for a rate limit"""
    count = 50 // shrink
    _neighbours_worker(on, "benchmarks.agent_graphs", pool="threads", slots=count)
    require(on.cluster.client.submit("rationed").result(_PATIENCE)["_status"] == "done", "the first agent")
    for _ in range(count):
        on.cluster.client.submit("rationed")
    wait_for(lambda: _waiting_for_permits(on) == count, "the agents to wait", _PATIENCE)
    yield
    require(len(on.cluster.client.runs("rationed", "done")) == 1, "the agents that should wait")


@contextmanager
def many_maps(on: Rig, shrink: int) -> Iterator[None]:
    """16 maps of 2,000 items that do nothing"""
    _nice(_neighbours_worker(on))
    items = list(range(2_000 // shrink))
    with _unfinished(*(on.cluster.client.submit("squares", {"items": items}) for _ in range(16))):
        yield


def _neighbours_worker(on: Rig, graphs: str = _GRAPHS, *, pool: str = "prefork", slots: int = 2, **env: int) -> Process:
    return on.cluster.worker(graphs, "--queue", "default", pool=pool, concurrency=slots, **env)


def _nice(worker: Process) -> None:
    os.setpriority(os.PRIO_PGRP, worker.pid, _NICENESS)
    with suppress(FileNotFoundError):  # Linux may share the cores among sessions first, and the worker is one.
        Path(f"/proc/{worker.pid}/autogroup").write_text(str(_NICENESS))


def _submit_nested(on: Rig, shrink: int) -> Run:
    return on.cluster.client.submit("nested", {"lists": [[0] * 300] * (300 // shrink)})


def _queued(on: Rig, graph: str) -> int:
    return _members(on, f"sent:{graph}.*")


def _waiting_for_permits(on: Rig) -> int:
    return _members(on, "limit:parked:*")


def _members(on: Rig, pattern: str) -> int:
    """How many members the sorted sets of these names have."""
    return sum(map(on.server.client.zcard, on.server.client.scan_iter(f"{on.cluster.prefix}:{pattern}", 10_000)))


@contextmanager
def _unfinished(*runs: Run) -> Iterator[None]:
    """Checks afterwards that the runs have begun, and that the last was at work to the end."""
    yield
    require(runs[-1].status() == "running", "the neighbour had ended")
    require(runs[0].summary().seq > 0 and all(run.status() != "failed" for run in runs), "the neighbour")


@contextmanager
def _repeating(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` again and again on another thread, and raise its error afterwards."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.is_set():
            action()

    with ThreadPoolExecutor(1) as thread:
        repeating = thread.submit(repeat)
        try:
            yield
        finally:
            is_over.set()
        repeating.result()


NEIGHBOURS: list[Neighbour] = [
    transcripts,
    oversized,
    failing_steps,
    nested_maps,
    clearing_up,
    two_coordinators,
    backlog,
    stranded_tasks,
    waiting_agents,
    many_maps,
]


def latencies(on: Rig, count: int) -> list[float]:
    """The milliseconds from each small run's submit to its end, by Redis's clock."""
    runs, began = [], time.monotonic()
    for n in range(count):
        time.sleep(max(began + n / _RUNS_A_SECOND - time.monotonic(), 0))
        runs.append(on.cluster.client.submit("small", {"n": n}))
    deadline = time.monotonic() + _PATIENCE
    results = [run.result(max(deadline - time.monotonic(), 0)) for run in runs]
    require([result.get("out") for result in results] == [2 * n + 1 for n in range(count)], "the small runs")
    return [result["_ms"] for result in results]


def measure(neighbour: Neighbour, count: int, shrink: int) -> tuple[list[float], float]:
    """The small runs' latencies on a new cluster, and Redis's longest command if any was slow, in milliseconds."""
    with rig("--slowlog-log-slower-than", str(1000 * _SLOW_MILLISECONDS), "--slowlog-max-len", "10000") as on:
        on.cluster.coordinator(wait=False)
        on.cluster.worker(_GRAPHS, "--queue", "small")
        for run in [on.cluster.client.submit("small", {"n": n}) for n in range(12)]:  # which warms up every slot
            run.result(_PATIENCE)
        on.server.client.slowlog_reset()
        with neighbour(on, shrink):
            taken = latencies(on, count)
        require(not any("lost task" in each.output() for each in on.cluster.processes), "a task was sent twice")
        return taken, max((entry["duration"] for entry in on.server.client.slowlog_get(-1)), default=0) / 1000


def main() -> None:
    neighbours = {neighbour.__name__: neighbour for neighbour in NEIGHBOURS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=neighbours, default=neighbours)
    parser.add_argument("--runs", type=int, default=100, help="small runs beside each neighbour; default: 100")
    parser.add_argument("--shrink", type=int, choices=(1, 10), default=1, help="smaller neighbours, to try them out")
    options, p99_alone, wrong = parser.parse_args(), None, []
    if options.runs < 2:
        parser.error("--runs must be at least 2")
    for neighbour in [alone, *(neighbours[name] for name in options.only)]:
        print(f"{neighbour.__name__}: {neighbour.__doc__}", flush=True)
        try:
            taken, longest = measure(neighbour, options.runs, options.shrink)
        except Exception:
            if neighbour is alone:
                raise
            traceback.print_exc()
            wrong.append(neighbour.__name__)
            continue
        p99 = statistics.quantiles(taken, n=100, method="inclusive")[-1]
        p99_alone = p99_alone or p99
        print(
            f"  median {statistics.median(taken):.0f} ms; 99th percentile {p99:.0f} ms, {p99 / p99_alone:.1f} times "
            f"that alone (target {verdict(p99 / p99_alone, _TARGET)}); "
            f"longest command {f'{longest:.0f}' if longest else f'under {_SLOW_MILLISECONDS}'} ms",
            flush=True,
        )
    if wrong:
        raise SystemExit(f"These went wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
