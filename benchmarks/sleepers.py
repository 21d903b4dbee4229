"""What sleeping runs cost while nothing happens, and how late timers fire among them.

One run is put to sleep for a year by the real client, engine and node task, and its calls of the store's scripts are
recorded. The other sleepers are made by sending those calls again under new ids, which skips Python and Celery. The
scripts' clock stands still meanwhile, because a commit names its last fact by its time. The runs whose timers are
measured go through the whole cluster.
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable
from datetime import UTC, datetime
from unittest.mock import patch
from uuid import uuid4

from benchmarks.rig import PATIENCE, Rig, cpu_seconds, require, rig
from tests.protocol.steering import SteeredDatabase
from tests.support.waiting import wait_for
from wavegraph import START, Context, Graph, NodeWaitEndEvent, NodeWaitEvent, Run
from wavegraph.coordinator.advance import Advancer
from wavegraph.graph.builder import program_of
from wavegraph.model.routing import COORDINATORS, Send
from wavegraph.store.catalog import Catalog
from wavegraph.store.leases import Leases
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask

_RUNS_IN_A_WRITE = 200
_SETTLING_SECONDS = 11  # For its first lease period, a coordinator sweeps more often and checks no leases.
_SUBMITS_A_SECOND = 80  # a guess on the low side, which only sets how far ahead the first timer is


def nap(state: dict[str, float], ctx: Context) -> dict[str, float]:
    ctx.sleep(until=datetime.fromtimestamp(state["until"], UTC))
    return {"woke": time.time()}


sleeper = Graph("sleeper").node("nap", nap).edge(START, "nap")


def record_a_sleeper(on: Rig) -> tuple[Run, list[bytes]]:
    """Put one run to sleep. Returns it, and the calls that wrote it, as Redis's protocol spells them."""
    database, program = SteeredDatabase(on.server.url, prefix=on.cluster.prefix), program_of(sleeper)
    database.time, sends, calls = time.time(), list[Send](), list[bytes]()
    Catalog(database).publish(program.topology)
    coordinator, programs = Advancer(database, sends.extend), {program.topology.version: program}
    worker = NodeTask(database, Leases(database, "recorder", 10), programs, Threads())
    packer = on.server.client.connection_pool.make_connection()

    def record(name: str, arguments: object, call: Callable[[], object]) -> object:
        with patch.object(database, "_execute", wraps=database._execute) as execute:
            reply = call()
        if name not in ("current", "read", "load"):
            calls.append(b"".join(packer.pack_command(*execute.call_args.args)))
        return reply

    database.around = record
    run = database.client().submit(sleeper.name, {"until": database.time + 365 * 86_400}, run_id=uuid4().hex)
    coordinator.advance(run._uid)
    worker(run._uid, sends[0].task_id)
    coordinator.advance(run._uid)
    return run, calls


def fill(on: Rig, count: int) -> None:
    run, calls = record_a_sleeper(on)
    template, redis, keys = b"".join(calls), on.server.client, on.cluster.client._cluster.database.keys
    connection, unread, run_id = redis.connection_pool.make_connection(), 0, run.id
    for made in range(1, count, _RUNS_IN_A_WRITE):
        ids = [uuid4().hex for _ in range(min(_RUNS_IN_A_WRITE, count - made))]
        copies = (
            template.replace(run._uid.encode(), uuid4().hex.encode()).replace(run.id.encode(), each.encode())
            for each in ids
        )
        connection.send_packed_command([b"".join(copies)], check_health=False)
        for _ in range(unread):  # The replies to the last write are read while Redis works on this one.
            connection.read_response()
        unread, run_id = len(ids) * len(calls), ids[-1]
    for _ in range(unread):
        connection.read_response()
    connection.disconnect()
    redis.delete(keys.queue(COORDINATORS))  # the submits' messages, which the recorded commits have answered

    sizes = [
        redis.zcard(key) for key in (keys.timers(), keys.index("running", sleeper.name), keys.due(), keys.leases())
    ]
    require(sizes == [count, count, 0, 0], f"timers, running runs, due runs and leases are {sizes}")
    require("It wakes in 365 days" in str(on.cluster.client.get(run_id).explain()), "the last sleeper's explanation")


def data_bytes(on: Rig) -> int:
    memory = on.server.client.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]


def idle_costs(rigs: list[Rig], seconds: float) -> list[list[float]]:
    """For each cluster, over the same seconds: its coordinator's CPU ms, Redis's CPU ms, and commands, a second."""

    def read(on: Rig) -> list[float]:
        return [1000 * cpu_seconds(on.cluster.processes[0]), 1000 * cpu_seconds(on.server.process), on.commands()]

    before = [read(on) for on in rigs]
    time.sleep(seconds)
    return [
        [(b - a) / seconds for a, b in zip(first, read(on), strict=True)]
        for on, first in zip(rigs, before, strict=True)
    ]


def lateness(on: Rig, rate: float, spread: float) -> dict[str, list[float]]:
    """The milliseconds from each wake time to the timer's firing, and to the node's going on."""
    count = round(rate * spread)
    first = time.time() + 3 + count / _SUBMITS_A_SECOND
    times = [first + number / rate for number in range(count)]
    runs = [on.cluster.client.submit(sleeper.name, {"until": until}) for until in times]
    time.sleep(max(times[-1] + 1 - time.time(), 0))  # Reading the results would compete with the cluster.
    late: dict[str, list[float]] = {"the timer fired": [], "the node went on": []}
    for run, until in zip(runs, times, strict=True):
        woke = run.result(PATIENCE)["woke"]
        began, ended = (
            each.time.timestamp() for each in run.events() if isinstance(each, NodeWaitEvent | NodeWaitEndEvent)
        )
        require(began < until <= woke + 0.001, "a run fell asleep after its time, or woke before it. Lower --rate")
        late["the timer fired"].append(1000 * (ended - until))
        late["the node went on"].append(1000 * (woke - until))
    return late


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sleepers", type=int, default=100_000, help="default: 100,000")
    parser.add_argument("--idle", type=float, default=15, help="seconds to measure the idle cost for; default: 15")
    parser.add_argument("--rate", type=float, default=30, help="timers a second; default: 30")
    parser.add_argument("--spread", type=float, default=60, help="seconds over which they are due; default: 60")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        # A rewrite of the append-only file, which filling sets off, would be counted as idle cost.
        empty, full = rigs = [stack.enter_context(rig("--auto-aof-rewrite-percentage", "0")) for _ in range(2)]
        began, before = time.monotonic(), data_bytes(full)
        fill(full, options.sleepers)
        size = (data_bytes(full) - before) / options.sleepers
        print(
            f"{options.sleepers:,} sleepers, made in {time.monotonic() - began:.0f} s: {size:,.0f} bytes a run",
            flush=True,
        )
        for on in rigs:
            on.cluster.coordinator()
            on.cluster.worker("benchmarks.sleepers", concurrency=2)
            wait_for(lambda on=on: on.cluster.client.workers().workers, "the worker's heartbeat")
        time.sleep(_SETTLING_SECONDS)
        for on, (coordinator, redis, commands) in zip(rigs, idle_costs(rigs, options.idle), strict=True):
            print(
                f"idle, {'empty' if on is empty else 'with the sleepers'}: each second, {coordinator:.2f} ms of the "
                f"coordinator's CPU, {redis:.2f} ms of Redis's, and {commands:.0f} commands",
                flush=True,
            )
        for what, late in lateness(full, options.rate, options.spread).items():
            median, p99 = statistics.median(late), statistics.quantiles(late, n=100, method="inclusive")[-1]
            print(
                f"{len(late):,} timers over {options.spread:g} s, {what} late by: median {median:.0f} ms, 99th "
                f"percentile {p99:.0f} ms, at most {max(late):.0f} ms (1 s: {'missed' if max(late) > 1e3 else 'met'})"
            )


if __name__ == "__main__":
    main()
