"""The slowest command that each large job gives Redis, by the CPU time of Redis's main thread.

This process is Redis's only client, and plays the coordinator and the workers. So each command is measured by itself,
with reading it and appending it to the file, and a busy machine changes the figures little.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from benchmarks.rig import require
from tests.protocol.rig import LEASE, Rig, parallel
from tests.support.redis_server import RedisServer
from wavegraph import START, Graph, Limit, ResultTimeout, Run
from wavegraph.client import migration
from wavegraph.model import formats
from wavegraph.model.routing import Send
from wavegraph.store.members import Member
from wavegraph.store.migrations import Migrations

TARGET_MS = 50


class TimedRig(Rig):
    def __init__(self, server: RedisServer) -> None:
        super().__init__(server.url)
        self.coordinator.note_members([Member("worker", features=[*formats.FEATURES])])
        self.slowest: Counter[str] = Counter()
        self._server = server

    @contextmanager
    def timed(self, title: str) -> Iterator[None]:
        """Print the slowest script or command of the block."""
        times: Counter[str] = Counter()
        execute = self.redis.execute_command
        script = [""]

        def around(name: str, arguments: object, run: Callable[[], Any]) -> Any:
            script[0] = name
            return run()

        def measured(*words: Any, **options: Any) -> Any:
            before, reply = self._redis_ms(), execute(*words, **options)
            name = f"{script[0]}.lua" if words[0] == "EVALSHA" else words[0]
            times[name] = max(times[name], self._redis_ms() - before)
            return reply

        self.database.around, self.redis.execute_command = around, measured
        yield
        del self.database.around
        self.redis.execute_command = execute
        [(name, ms)] = times.most_common(1)
        self.slowest[title] = ms
        print(f"{title}: {ms:.1f} ms in {name}", flush=True)

    def settle(self, run: Run) -> list[Send]:
        """Advance the run until it has no unread fact. Returns its messages."""
        sends = self.advance(run)
        while self.redis.exists(self.key("run", run._uid, "inbox")):
            sends += self.advance(run)
        return sends

    def _redis_ms(self) -> float:
        cpu = self._server.client.info("cpu")
        return 1000 * (cpu["used_cpu_sys_main_thread"] + cpu["used_cpu_user_main_thread"])


def _wide(width: int, graph: str = "wide", **options: Any) -> Graph:
    return parallel(*(f"n{number}" for number in range(width)), graph=graph, **options)


def _over_docs(inner: Graph) -> Graph:
    return Graph(f"over_{inner.name}").map("docs", inner, over="docs", key="all", item_key="doc").edge(START, "docs")


def nested(rig: TimedRig, shrink: int) -> None:
    size = 300 // shrink
    pages = Graph("pages").map("pages", str, over="doc", key="out").edge(START, "pages")
    for title, inner in {"maps": pages, "waves": _wide(size, "inner")}.items():
        with rig.timed(f"start a map of {size} {title} of {size}"):
            sends = rig.settle(run := rig.submit(_over_docs(inner), {"docs": [[0] * size] * size}))
        require(0 < len(sends) <= 1_000 + size, "the bound on tasks")
        run.delete(force=True)


def wide_wave(rig: TimedRig, shrink: int) -> None:
    width = 5_000 // shrink
    graph = _wide(width)
    with rig.timed(f"start a wave of {width:,}"):
        run = rig.submit(graph)
        require(len(rig.settle(run)) == width, "the wave")
    with rig.timed("send its lost messages again"):
        rig.database.time += 2
        rig.steps.sweep(LEASE)
        rig.database.time += LEASE / 2
        sends = {}
        while lost := rig.steps.sweep(LEASE).lost:
            sends |= {send.task_id: send for send in lost}
    require(len(sends) == width, "the lost messages")
    for send in list(sends.values())[: width // 2]:
        rig.claim(send)
    rig.settle(run)
    with rig.timed("restart half of it after a loss"):
        rig.outlast_lease()
        while rig.redis.exists(rig.key("leases")):
            rig.steps.sweep(LEASE)
        require(len(rig.settle(run)) == width // 2, "the restarts")
    with rig.timed("export it"):
        run.export()
    with rig.timed("migrate it"):
        rig.publish(graph.node("more", dict).edge("n0", "more"))
        with suppress(ResultTimeout):
            migration.migrate(rig.client._cluster, None, [run.id], unpin=True, timeout=0)
        rig.settle(run)
    require(rig.redis.scard(rig.key("run", run._uid, "timers")) == width, "the migration")
    with rig.timed("delete it with a timer for each node"):
        run.delete(force=True)

    rig.settle(run := rig.submit(graph))
    with rig.timed("cancel it"):
        run.cancel()
        rig.settle(run)
    require(run.status() == "cancelled", "the cancel")
    rig.settle(run := rig.submit(graph))
    with rig.timed("quarantine it"):
        while not rig.steps.record_error(_woken(rig, run), "as scripted"):
            pass
        while rig.redis.exists(rig.key("run", run._uid, "holds")):
            rig.steps.sweep(LEASE)
    rig.settle(run := rig.submit(graph))
    with rig.timed("delete it with a task for each node"):
        run.delete(force=True)


def _woken(rig: Rig, run: Run) -> str:
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), '1 0 {"type":"recovered"}')
    return run._uid


def long_past(rig: TimedRig, shrink: int) -> None:
    waves, size = 1_000 // shrink, 40_000
    graph = Graph("loop", max_steps=waves + 1).edge(START, "a")
    graph.node("a", lambda s: {"n": s["n"] + 1, "text": f"{s['n']:{size}}"}, max_visits=waves)
    run = rig.submit(graph.router("a", lambda s: s["n"] < waves, {True: "a", False: []}), {"n": 0})
    require(rig.finish(run)["n"] == waves, "the loop")
    with rig.timed(f"fork a run of {waves:,} waves and {waves * size // 10**6} MB"):
        rig.settle(run.fork(waves - 1))
    with rig.timed("export that run"):
        run.export()
    with rig.timed("delete that run"):
        run.delete()


def large_values(rig: TimedRig, shrink: int) -> None:
    for size in (4_000_000 // shrink, 16_000_000 // shrink):
        graph = parallel("a", graph="large", fn=lambda state: {"out": "y" * len(state["in"])})
        with rig.timed(f"submit, read and return one value of {size / 1e6:g} MB"):
            require(len(rig.finish(rig.submit(graph, {"in": "x" * size}))["out"]) == size, "the value")


def many_limits(rig: TimedRig, shrink: int) -> None:
    limits, each = 40 // shrink, 50
    graph = Graph("limited")
    for number in range(limits * each * 2):
        graph.node(f"n{number}", dict, limit=Limit(f"l{number % limits}", rate=f"{each}/s")).edge(START, f"n{number}")
    for send in rig.settle(rig.submit(graph)):
        rig.claim(send)
    rig.database.time += 2
    with rig.timed(f"free {each} permits of each of {limits} limits"):
        permitted = 0
        while sends := rig.steps.sweep(LEASE).permitted:
            permitted += len(sends)
    require(permitted == limits * each, "the permits")


def signals(rig: TimedRig, shrink: int) -> None:
    count, names = 1_000 // shrink, [f"name {number}" for number in range(10)]
    graph = Graph("keyed").map("each", lambda key, ctx: ctx.receive(*names, match=key), over="keys", key="got")
    with rig.timed(f"send {count:,} signals of 20 kB to keys"):
        for key in range(count):
            rig.client.signal(names[-1], "x" * 20_000, match=key)
    run = rig.submit(graph.edge(START, "each"), {"keys": list(range(count))})
    for send in rig.settle(run):
        rig.perform(send)
    with rig.timed(f"give them to {count:,} receives of {len(names)} names"):
        sends = rig.settle(run)
        rig.deliver()
        sends += rig.settle(run)
    require(len(sends) == count, "the signals")


def orphans(rig: TimedRig, shrink: int) -> None:
    count, old = 300_000 // shrink, rig.publish(parallel("a", graph="deployed"))
    new = rig.publish(parallel("a", "b", graph="deployed"))
    rig.redis.zadd(rig.key("serving", new), {"worker": "+inf"})
    for first in range(0, count, 10_000):  # Only the index of these runs matters here.
        rig.redis.sadd(rig.key("version", old, "unfinished"), *(f"{n:032x}" for n in range(first, first + 10_000)))
    rig.database.time += 1
    with rig.timed(f"find the {count:,} runs of an orphaned version"):
        while rig.redis.scard(rig.key("version", old, "unjudged")) < count:
            Migrations(rig.database).orphans(grace=0, longest_gap=LEASE)


CASES = [nested, wide_wave, long_past, large_values, many_limits, signals, orphans]


def main() -> None:
    cases = {case.__name__: case for case in CASES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--shrink", type=int, choices=(1, 10), default=1)
    options, slowest = parser.parse_args(), Counter[str]()
    for name in options.only:
        with (
            tempfile.TemporaryDirectory() as folder,
            RedisServer(folder, "--auto-aof-rewrite-percentage", "0") as server,  # Its fork is not ours to bound.
        ):
            cases[name](rig := TimedRig(server), options.shrink)
            slowest |= rig.slowest
    [(title, ms)] = slowest.most_common(1)
    print(f"\nThe slowest: {ms:.1f} ms, to {title}. The target is {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
