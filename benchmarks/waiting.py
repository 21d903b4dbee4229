"""Thousands of calls that wait, on one worker of the asyncio pool: its threads, connections, memory and heartbeat.

Exits with 1 if a figure is past its bound.
"""

import argparse
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import psutil

from benchmarks.rig import PATIENCE, Rig, cpu_seconds, peak_megabytes, require, rig
from tests.support.processes import Process
from tests.support.waiting import wait_for

BOUNDS = {"threads": 64, "connections": 64, "MB": 300}
GRAPHS = {"steps": "benchmarks.waiting_graphs", "agents": "benchmarks.agent_graphs:waiting"}


@contextmanager
def peaks(on: Rig, worker: Process) -> Iterator[dict[str, float]]:
    """The most threads and connections that the worker has had so far, sampled ten times a second."""
    most, is_over = {"threads": 0.0, "connections": 0.0}, threading.Event()

    def sample() -> None:
        while not is_over.wait(0.1):
            connections = sum(client["name"] == "worker" for client in on.server.client.client_list())
            most["connections"] = max(most["connections"], connections)
            most["threads"] = max(most["threads"], psutil.Process(worker.pid).num_threads())

    with ThreadPoolExecutor(1) as thread:
        sampling = thread.submit(sample)
        try:
            yield most
        finally:
            is_over.set()
        sampling.result()


def cost_of_waiting(on: Rig, worker: Process, seconds: float) -> str:
    """While every call waits, what is left is the heartbeat. Redis's share includes the coordinator's sweep."""
    redis = on.server.client
    redis.config_set("slowlog-log-slower-than", 100)
    redis.config_set("slowlog-max-len", 100_000)
    redis.slowlog_reset()
    before = [cpu_seconds(each) for each in (worker, on.server.process)]
    time.sleep(seconds)
    ours, its = (cpu_seconds(each) - cpu for each, cpu in zip((worker, on.server.process), before, strict=True))
    slowest = max((entry["duration"] for entry in redis.slowlog_get(100_000)), default=0) / 1000
    shares = f"the worker uses {ours / seconds:.1%} of a core and Redis {its / seconds:.1%}"
    return f"{shares}; the slowest command takes {slowest:.1f} ms"


def measure(kind: str, calls: int, seconds: float) -> bool:
    with rig() as on:
        client, url = on.cluster.client, f"{on.server.url}?client_name=worker"
        on.cluster.coordinator()
        start = partial(on.cluster.worker, GRAPHS[kind], pool="asyncio", concurrency=calls, WAVEGRAPH_URL=url)
        start().kill()  # It has published the graph. The calls queue up, and so overlap however slowly they come.
        runs = [client.submit("waiting", {"seconds": seconds}) for _ in range(calls)]
        wait_for(lambda: sum(queue.depth for queue in client.workers().queues) >= calls, "the tasks", PATIENCE)
        worker = start()
        with peaks(on, worker) as most:
            began = time.monotonic()
            while (busy := sum(each.busy for each in client.workers().workers)) < calls:
                require(time.monotonic() < began + seconds, f"only {busy} calls had begun when the first could end")
                time.sleep(0.1)
            ramp = time.monotonic() - began
            time.sleep((seconds - ramp) / 2)
            cost = cost_of_waiting(on, worker, (seconds - ramp) / 3)
            results = [run.result(PATIENCE) for run in runs]
            took = time.monotonic() - began
        require(all(result.get("reply") == "done" for result in results), "a call did not end well")
        starts = sum(event.type == "node_start" for run in runs for event in run.events())
        require(starts == calls, f"{starts} starts of {calls} calls")
        most["MB"] = peak_megabytes(worker)
    print(f"{calls:,} {kind} that wait {seconds:g} s: all begun after {ramp:.1f} s, and ended after {took:.1f} s")
    print("  at most " + ", ".join(f"{most[name]:.0f} {name} (bound {bound})" for name, bound in BOUNDS.items()))
    print(f"  while all wait, {cost}")
    return all(0 < most[name] < bound for name, bound in BOUNDS.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=5_000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--kind", choices=GRAPHS, default="steps", help="nodes with ctx.astep and ctx.emit, or agents")
    options = parser.parse_args()
    return 0 if measure(options.kind, options.calls, options.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
