"""wavegraph beside a bare chord loop, taking turns on one Redis, with every result checked.

Exits with 1 if wavegraph's median time is more than `--most` times the loop's on any workload.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.bare_chords import SLOTS, BareChords
from benchmarks.rig import cpu_seconds, rig
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.processes import Process
from tests.support.redis_server import RedisServer


@dataclass
class Side:
    name: str
    run: Callable[[Workload], list[dict]]
    processes: list[Process]

    def measure(self, workload: Workload, server: RedisServer) -> dict[str, float]:
        """Seconds in all, and the cost of a node, which is steadier on a noisy machine."""
        before, began = self._counters(server), time.perf_counter()
        states = self.run(workload)
        seconds, after = time.perf_counter() - began, self._counters(server)
        expected = workload.expected()
        if [{key: state.get(key) for key in expected} for state in states] != [expected] * workload.runs:
            raise AssertionError(f"{self.name} gave a wrong result for {workload.title}")
        nodes = len(expected) * workload.runs
        return {"seconds": seconds} | {name: (after[name] - before[name]) / nodes for name in after}

    def _counters(self, server: RedisServer) -> dict[str, float]:
        stats = server.client.info("stats")
        return {
            "cpu": 1000 * (cpu_seconds(*self.processes, server.process) + time.process_time()),
            "trips": stats["total_reads_processed"],
            "bytes": stats["total_net_input_bytes"] + stats["total_net_output_bytes"],
        }


def compare(ours: Side, bare: Side, workload: Workload, server: RedisServer, rounds: int) -> float:
    samples: dict[str, list[dict[str, float]]] = {ours.name: [], bare.name: []}
    for number in range(rounds + 1):  # the first only warms up
        for side in (ours, bare) if number % 2 else (bare, ours):
            samples[side.name].append(side.measure(workload, server))
    medians = {
        name: {key: statistics.median(sample[key] for sample in taken[1:]) for key in taken[0]}
        for name, taken in samples.items()
    }
    ratio = medians[ours.name]["seconds"] / medians[bare.name]["seconds"]
    print(f"{workload.title}: {ratio:.2f} times the bare loop's time")
    for name, median in medians.items():
        cost = "{cpu:.2f} ms of CPU, {trips:.1f} round trips, {bytes:,.0f} bytes".format(**median)
        print(f"  {name:<10} {1000 * median['seconds']:>7,.0f} ms; a node: {cost}", flush=True)
    return ratio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--most", type=float, default=1.5)
    parser.add_argument("--only", choices=[workload.name for workload in WORKLOADS])
    parser.add_argument("--appendfsync", choices=["everysec", "always"], default="everysec")
    options = parser.parse_args()
    with rig("--appendfsync", options.appendfsync) as on:
        server, cluster = on.server, on.cluster

        def run(workload: Workload) -> list[dict]:
            runs = [cluster.client.submit(workload.name) for _ in range(workload.runs)]
            return [each.result(120) for each in runs]

        ours = Side(
            "wavegraph", run, [cluster.coordinator(), cluster.worker("benchmarks.workloads", concurrency=SLOTS)]
        )
        worker = cluster.start(sys.executable, "-m", "benchmarks.bare_chords", server.url).wait_for_line("serves")
        bare = Side("bare loop", BareChords(server.url).run, [worker])
        chosen = [workload for workload in WORKLOADS if options.only in (None, workload.name)]
        ratios = [compare(ours, bare, workload, server, options.rounds) for workload in chosen]
    return int(max(ratios) > options.most)


if __name__ == "__main__":
    sys.exit(main())
