"""How cost grows. Each figure is taken at a tenth of its size too. `--shrink 10` makes everything smaller still."""

import argparse
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import pairwise, product
from unittest.mock import patch

from benchmarks.bare_chords import SLOTS, BareChords
from benchmarks.rig import PATIENCE, Rig, cpu_seconds, frozen, megabytes, meter, peak_megabytes, require, rig
from benchmarks.workloads import CHAIN, MANY, Workload
from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from wavegraph import Run

GRAPHS = "benchmarks.scale_graphs"
_RUNS_IN_FLIGHT = 200
_SECONDS_A_TURN = 5


def wide_map(shrink: int) -> None:
    """A map's cost for each item, beside that of bare chords, for which it is frozen every few seconds."""
    with rig() as on:
        ours = [on.cluster.coordinator(), on.cluster.worker(GRAPHS, concurrency=SLOTS)]
        worker = on.cluster.start(sys.executable, "-m", "benchmarks.bare_chords", on.server.url)
        loop, width = BareChords(on.server.url), 1_000 // shrink
        chord = Workload("bare", "", [[f"n{index}" for index in range(width)]])
        worker.wait_for_line("serves")
        loop.run(chord)

        for size in (10_000 // shrink, 100_000 // shrink):
            run, mapped, bare = None, Counter(), Counter()
            while run is None or run.status() == "running":
                with meter(*ours, on.server.process) as reading, suppress(TimeoutError):
                    run = run or on.cluster.client.submit("squares", {"items": list(range(size))})
                    run.result(_SECONDS_A_TURN / shrink)
                mapped.update(reading)
                require(mapped["seconds"] < PATIENCE, "the map has not ended")
                with frozen(*ours), meter(worker, on.server.process) as reading:
                    require(loop.run(chord) == [chord.expected()], "the bare chord")
                bare.update(reading, items=width)
            require(run.result()["out"] == [item * item for item in range(size)], "the map")
            ratio = {key: mapped[key] / size / (bare[key] / bare["items"]) for key in mapped}
            print(
                f"{size:,} items: {1000 * mapped['seconds'] / size:.2f} ms each, {ratio['seconds']:.2f} times the "
                f"bare chord's time and {ratio['cpu']:.2f} times its CPU; coordinator {peak_megabytes(ours[0]):.0f} MB"
            )


def big_value(shrink: int) -> None:
    """A 50-wave chain that carries an unchanged string, taking turns with one that does not."""
    with rig() as on:
        on.cluster.coordinator()
        on.cluster.worker("benchmarks.workloads", concurrency=SLOTS)
        times: dict[int, list[float]] = {0: [], 100_000 // shrink: [], 1_000_000 // shrink: []}
        stored = {}
        for _ in range(8):
            for size, taken in times.items():
                before, text = on.redis_bytes(), "x" * size
                result = on.cluster.client.submit(CHAIN.name, {"text": text}).result(PATIENCE)
                require(result["text"] == text and result["n49"] == 50, "the chain")
                taken.append(result["_ms"])
                stored[size] = on.redis_bytes() - before
        for size in list(times)[1:]:
            ratio = statistics.median(times[size][1:]) / statistics.median(times[0][1:])
            print(
                f"{size:,} bytes: a wave takes {ratio:.2f} times as long; Redis holds {stored[size] - stored[0]:,} more"
            )


def long_loop(shrink: int) -> None:
    """Late waves of an old run, taking turns with waves 26 to 75 of new ones."""

    def lap(run: Run, waves: int) -> float:
        """The median milliseconds from one wave's start to the next's, over the last 50."""
        paused = run.result(PATIENCE)
        seen = run.summary().seq
        run.answer(paused["_interrupts"][0]["id"], paused["n"] + waves)
        require(run.result(PATIENCE)["n"] == paused["n"] + waves, "the loop")
        starts = [event.time for event in run.events(seen) if event.type == "superstep_start"][-51:]
        return statistics.median(1000 * (b - a).total_seconds() for a, b in pairwise(starts))

    with rig() as on:
        on.cluster.coordinator()
        on.cluster.worker(GRAPHS, concurrency=SLOTS)
        for length in (500 // shrink, 5_000 // shrink):
            old, early, late = on.cluster.client.submit("loop", {"n": 0, "until": length}), [], []
            old.result(PATIENCE)
            for _ in range(5):
                early.append(lap(on.cluster.client.submit("loop", {"n": 0, "until": 1}), 74))
                late.append(lap(old, 74))
            print(
                f"past wave {length:,}: {statistics.median(late) / statistics.median(early):.2f} times wave 50's time"
            )


def growing_state(shrink: int) -> None:
    """What Redis holds for a transcript that grows by 1 kB a wave, without pauses and with one before each entry."""
    with rig() as on:
        on.cluster.coordinator()
        on.cluster.worker(GRAPHS, concurrency=SLOTS)
        for pauses, entries in product((False, True), (100 // shrink, 1_000 // shrink)):
            before, run = on.redis_bytes(), on.cluster.client.submit("chat", {"until": entries, "pauses": pauses})
            while (result := run.result(PATIENCE))["_status"] == "paused":
                run.answer(result["_interrupts"][0]["id"], True)
            require(result["said"] == [f"{n}".ljust(1_000, ".") for n in range(entries)], "the transcript")
            print(f"{entries:,} kB, {'with' if pauses else 'no'} pauses: {(on.redis_bytes() - before) / 1e6:.2f} MB")


def more_workers(shrink: int) -> None:
    """Throughput with nodes that sleep for 50 ms, on workers of one slot each."""
    with rig() as on:
        on.cluster.coordinator()
        workers, single = [], {}
        for count in (1, 2, 4, 8):
            joining = [on.cluster.worker(GRAPHS, concurrency=1, wait=False) for _ in range(count - len(workers))]
            workers += [worker.wait_for_line("serves") for worker in joining]
            for each in (10, 10, 100 // shrink or 1):  # the first only warms up
                result = on.cluster.client.submit("naps", {"items": [0] * each * count}).result(PATIENCE)
                require(len(result["out"]) == each * count, "the map")
                rate = 1000 * each * count / result["_ms"]
                single[each, count] = rate
            shares = (f"{single[each, count] / single[each, 1] / count:.0%}" for each in (10, 100 // shrink or 1))
            print(f"{count} workers: {rate:.0f} nodes a second; of linear, {' and '.join(shares)} (small and full)")


def many_runs(shrink: int) -> None:
    """Memory once runs have come and gone, with a retention of 20 seconds."""
    with rig(WAVEGRAPH_RETENTION_SECONDS=20) as on:
        coordinator, worker = on.cluster.coordinator(), on.cluster.worker(GRAPHS, concurrency=SLOTS)
        done = 0
        for total in (200 // shrink, 2_000 // shrink, 10_000 // shrink, 20_000 // shrink):
            _run_many(on, "tiny", total - done, lambda n, result: result["out"] == 2 * n)
            done = total
            wait_for(lambda: not on.server.client.exists(f"{on.cluster.prefix}:ids"), "the runs to expire", PATIENCE)
            keys = on.server.client.dbsize()
            print(
                f"after {total:,} runs: coordinator {megabytes(coordinator):.1f} MB, "
                f"worker {megabytes(worker):.1f} MB, Redis {keys} keys of {on.redis_bytes():,} bytes"
            )


def paused_runs(shrink: int) -> None:
    """What paused runs cost Redis, and an idle cluster."""
    with rig() as on:
        processes = [on.cluster.coordinator(), on.cluster.worker(GRAPHS, concurrency=SLOTS), on.server.process]
        empty, done = on.server.client.info("memory")["used_memory"], 0
        for total in (0, 1_000 // shrink, 10_000 // shrink):
            _run_many(on, "asking", total - done, lambda n, result: result["_status"] == "paused")
            done = total
            wait_for(lambda: not on.server.client.exists(f"{on.cluster.prefix}:lines"), "the queues to settle")
            commands, cpu, seconds = on.commands(), [cpu_seconds(process) for process in processes], 10 / shrink
            time.sleep(seconds)
            shares = [(cpu_seconds(process) - was) / seconds for process, was in zip(processes, cpu, strict=True)]
            each = (on.server.client.info("memory")["used_memory"] - empty) / total if total else 0
            print(
                f"{total:,} paused: {each:,.0f} bytes each; idle, {(on.commands() - commands) / seconds:.0f} commands "
                "a second; of a core, coordinator {:.1%}, worker {:.1%}, Redis {:.1%}".format(*shares)
            )


def small_behind_big(shrink: int) -> None:
    """A six-node run that is submitted while a map fills the queue."""
    with rig() as on:
        on.cluster.coordinator()
        on.cluster.worker(GRAPHS, "benchmarks.workloads", concurrency=SLOTS)
        big = on.cluster.client.submit("naps", {"items": [0] * (10_000 // shrink)})
        next(event for event in big.events() if event.type == "map_progress" and event.done)
        with meter() as reading:
            require(on.cluster.client.submit(MANY.name).result(PATIENCE)["review"] == 4, "the small run")
        require(big.status() == "running", "the map had ended already")
        print(f"behind {10_000 // shrink:,} items of 50 ms: {reading['seconds']:.2f} s")


def cost_of_a_node(shrink: int) -> None:
    """Each process's CPU for one node that does nothing, from which a cluster can be sized."""
    with rig() as on:
        processes = {"Redis": on.server.process, "coordinator": on.cluster.coordinator()}
        processes["worker"] = on.cluster.worker(GRAPHS, "benchmarks.workloads", concurrency=SLOTS)
        jobs = {
            "alone in its wave": (CHAIN.name, {}, 20 // shrink or 1, 50),
            "in a six-node run": (MANY.name, {}, 200 // shrink, 6),
            "as an item of a map": ("squares", {"items": list(range(3_000 // shrink))}, 1, 3_000 // shrink),
        }
        for title, (graph, state, runs, nodes) in jobs.items():
            before, stored = {name: cpu_seconds(each) for name, each in processes.items()}, on.redis_bytes()
            for run in [on.cluster.client.submit(graph, state) for _ in range(runs)]:
                require(run.result(PATIENCE)["_status"] == "done", title)
            costs = {name: 1000 * (cpu_seconds(each) - before[name]) / runs / nodes for name, each in processes.items()}
            kept = (on.redis_bytes() - stored) / runs / nodes
            print(f"{title}: {', '.join(f'{name} {ms:.2f} ms' for name, ms in costs.items())}; {kept:,.0f} bytes kept")


def waiting_for_replicas(shrink: int) -> None:
    """A cluster whose writes wait for two replicas, taking turns with one on the same servers whose writes do not."""
    with rig("--repl-diskless-sync-delay", "0") as on, ExitStack() as stack:
        for name in ("first", "second"):
            stack.enter_context(RedisServer(on.cluster.folder / name, "--replicaof", "127.0.0.1", on.server.port))
        wait_for(lambda: on.server.client.wait(2, 100) == 2, "the replicas")
        setting = {"WAVEGRAPH_WAIT_FOR_REPLICAS": "2"}
        with patch.dict(os.environ, setting):  # for its client
            waiting = Cluster(on.server.url, on.cluster.folder, **setting)
        stack.callback(waiting.client.close)
        waiting.processes = on.cluster.processes  # which the rig stops
        for cluster in (on.cluster, waiting):
            cluster.coordinator()
            cluster.worker(GRAPHS, "benchmarks.workloads", concurrency=SLOTS)
        items = list(range(1_000 // shrink))
        jobs = {
            "a chain": (CHAIN.name, {}, CHAIN.expected()),
            "a map": ("squares", {"items": items}, {"out": [item * item for item in items]}),
        }
        for title, (graph, state, expected) in jobs.items():
            times: dict[Cluster, list[float]] = {on.cluster: [], waiting: []}
            for _ in range(6 if shrink == 1 else 2):  # the first only warms up
                for cluster, taken in times.items():
                    waits = _calls(on, "wait")
                    with meter() as reading:
                        result = cluster.client.submit(graph, state).result(PATIENCE)
                    require({key: result.get(key) for key in expected} == expected, title)
                    require(cluster is not waiting or _calls(on, "wait") > waits + 50, "it did not wait for replicas")
                    taken.append(reading["seconds"])
            without, with_wait = (statistics.median(taken[1:]) for taken in times.values())
            print(f"{title} takes {with_wait / without:.2f} times as long")


def _calls(on: Rig, command: str) -> int:
    return on.server.client.info("commandstats")[f"cmdstat_{command}"]["calls"]


def _run_many(on: Rig, graph: str, count: int, is_right: Callable[[int, dict], bool]) -> None:
    for first in range(0, count, _RUNS_IN_FLIGHT):
        numbers = range(first, min(first + _RUNS_IN_FLIGHT, count))
        for n, run in [(n, on.cluster.client.submit(graph, {"n": n})) for n in numbers]:
            require(is_right(n, run.result(PATIENCE)), graph)


FIGURES = [
    wide_map,
    big_value,
    long_loop,
    growing_state,
    more_workers,
    many_runs,
    paused_runs,
    small_behind_big,
    cost_of_a_node,
    waiting_for_replicas,
]


def main() -> None:
    figures = {figure.__name__: figure for figure in FIGURES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=figures, default=figures)
    parser.add_argument("--shrink", type=int, choices=(1, 10), default=1)
    options = parser.parse_args()
    for name in options.only:
        print(f"\n{name}: {figures[name].__doc__}", flush=True)
        figures[name](options.shrink)


if __name__ == "__main__":
    main()
