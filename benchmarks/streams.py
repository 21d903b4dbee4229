"""What event streams cost one `wavegraph serve`: many at once, one that stalls, and the time to reach a reader.

Exits with 1 if a figure is past its bound.
"""

import argparse
import asyncio
import json
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
import psutil

from tests.api.serving import serve
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.redis_server import RedisServer
from wavegraph import START, Graph

MOST_CONNECTIONS = 50
MOST_HELD = 0.2
MOST_MILLISECONDS = 50
EVENT_BYTES = 20_000


def talk(state, ctx):
    Ledger.of(state).pass_through(ctx.run_id)
    for number in range(state["events"]):
        ctx.emit([time.time(), str(number).ljust(state["bytes"])])
        time.sleep(state["pause"])


talking = Graph("talking").node("talk", talk).edge(START, "talk")
asking = Graph("asking").ask("ask", "Well?", key="answer").edge(START, "ask")


class Bench:
    def __init__(self, cluster: Cluster, redis: RedisServer) -> None:
        self.cluster, self.redis, self.ledger = cluster, redis, Ledger(cluster.folder)
        process, address = serve(cluster, WAVEGRAPH_URL=f"{redis.url}?client_name=serve")
        self.server = psutil.Process(process.pid)
        unlimited = httpx2.Limits(max_connections=None)
        self.http = httpx2.AsyncClient(base_url=f"{address}/v1/runs/", limits=unlimited, timeout=120, trust_env=False)

    @asynccontextmanager
    async def stream(self, run_id: str) -> AsyncIterator[AsyncIterator[dict]]:
        async with self.http.stream("GET", f"{run_id}/events") as response:
            lines = response.raise_for_status().aiter_lines()
            yield (json.loads(line[6:]) async for line in lines if line.startswith("data: "))

    def talker(self, run_id: str, **input: float) -> None:
        self.cluster.client.submit("talking", {"ledger": str(self.ledger), **input}, run_id=run_id)

    async def stalled(self, events: int) -> bool:
        """The server's growth while a reader reads nothing, as a share of what the run emits."""
        self.talker("flood", events=events, bytes=EVENT_BYTES, pause=0.001)
        async with self.stream("flood") as stream:
            before = self.server.memory_info().rss
            self.ledger.open("flood")
            await asyncio.to_thread(self.cluster.client.get("flood").result)
            held = self.server.memory_info().rss - before
            assert sum([event["type"] == "node_stream" async for event in stream]) == events
        print(f"a stalled reader: {held / 1e6:.1f} MB held of {events * EVENT_BYTES / 1e6:.0f} MB, and nothing missed")
        return held <= MOST_HELD * events * EVENT_BYTES

    async def latency(self, run_id: str, events: int) -> bool:
        """From the node's `emit` to the reader's parsed event."""
        self.talker(run_id, events=events, bytes=0, pause=0.037)
        async with self.stream(run_id) as stream:
            self.ledger.open(run_id)
            lags = [1000 * (time.time() - each["data"][0]) async for each in stream if each["type"] == "node_stream"]
        assert len(lags) == events
        median, slow = statistics.median(lags), statistics.quantiles(lags, n=20)[-1]
        print(f"emit to reader, {run_id}: {median:.1f} ms at the median, {slow:.1f} ms at the 95th percentile")
        return median <= MOST_MILLISECONDS

    async def crowded(self, count: int, events: int) -> bool:
        """Each stream follows a paused run of its own, and must see its end."""
        runs = [self.cluster.client.submit("asking") for _ in range(count)]
        questions = [run.result(120)["_interrupts"][0]["id"] for run in runs]
        before = self.server.memory_info().rss
        async with AsyncExitStack() as stack:
            streams = [await stack.enter_async_context(self.stream(run.id)) for run in runs]
            each = (self.server.memory_info().rss - before) / count
            is_quick = await self.latency("crowded", events)
            for run, question in zip(runs, questions, strict=True):
                run.answer(question, True)
            assert {[event async for event in stream][-1]["status"] for stream in streams} == {"done"}
        # The pool closes none, so this is the most there were.
        connections = sum(client["name"] == "serve" for client in self.redis.client.client_list())
        print(f"{count:,} open streams: {connections} connections to Redis, {each / 1e3:.0f} kB each")
        return is_quick and 0 < connections <= MOST_CONNECTIONS

    async def measure(self, streams: int, flood: int, events: int) -> bool:
        async with self.http:
            return all(
                [await self.latency("alone", events), await self.stalled(flood), await self.crowded(streams, events)]
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1_000)
    parser.add_argument("--flood", type=int, default=5_000, help="events sent to the stalled reader")
    parser.add_argument("--events", type=int, default=300, help="events that are timed")
    options = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis, Cluster(redis.url, folder) as cluster:
        cluster.coordinator(wait=False)
        cluster.worker(Path(__file__), pool="threads")
        return 0 if asyncio.run(Bench(cluster, redis).measure(options.streams, options.flood, options.events)) else 1


if __name__ == "__main__":
    sys.exit(main())
