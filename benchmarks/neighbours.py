"""What a bad neighbour costs small runs. They arrive at a steady rate, and have a worker of their own."""

import argparse
import statistics
import time
from collections.abc import Callable

from benchmarks.rig import PATIENCE, Rig, require, rig
from benchmarks.scale import GRAPHS
from benchmarks.workloads import MANY
from wavegraph import Client

_RUNS_A_SECOND = 10

NEIGHBOURS: dict[str, Callable[[Client], object]] = {
    "alone": lambda client: None,
    "a transcript that grows by 1 kB a wave": lambda client: client.submit("chat", {"until": 10_000, "pauses": False}),
    "a map whose results are 15 MB each": lambda client: client.submit("huge", {"items": list(range(36))}),
    "300 maps of 300 items inside a map": lambda client: client.submit("nested", {"lists": [[0] * 300] * 300}),
    "16 maps of 2,000 items": lambda client: [client.submit("naps", {"items": [0] * 2_000}) for _ in range(16)],
    "2,000 submits of low priority": lambda client: [
        client.submit("tiny", {"n": n}, priority="low") for n in range(2_000)
    ],
}


def latencies(on: Rig, count: int) -> list[float]:
    """The milliseconds from each small run's submit to its end."""
    runs, began = [], time.monotonic()
    for number in range(count):
        time.sleep(max(began + number / _RUNS_A_SECOND - time.monotonic(), 0))
        runs.append(on.cluster.client.submit(MANY.name))
    results = [run.result(PATIENCE) for run in runs]
    require(all(result["review"] == 4 for result in results), "a small run")
    return [result["_ms"] for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="small runs beside each neighbour; default: 100")
    count, alone = parser.parse_args().runs, None
    for title, start in NEIGHBOURS.items():
        with rig() as on:
            on.cluster.coordinator()
            on.cluster.worker("benchmarks.workloads", concurrency=4)
            on.cluster.worker(GRAPHS, concurrency=2)
            latencies(on, 5)
            on.server.client.slowlog_reset()
            start(on.cluster.client)
            taken = latencies(on, count)
            longest = max((entry["duration"] for entry in on.server.client.slowlog_get(128)), default=0) / 1000
        p99 = statistics.quantiles(taken, n=100, method="inclusive")[-1]
        alone = alone or p99
        print(
            f"{title}: median {statistics.median(taken):.0f} ms, 99th percentile {p99:.0f} ms, {p99 / alone:.1f} times "
            f"that alone; longest command {f'{longest:.0f}' if longest else 'under 10'} ms"
        )


if __name__ == "__main__":
    main()
