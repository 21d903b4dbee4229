"""`ctx.emit` in an async node does not make the loop wait for Redis."""

import asyncio
import signal
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph


async def talk(state, ctx):
    folder = Path(state["folder"])
    (folder / "started").touch()
    while not (folder / "frozen").exists():
        await asyncio.sleep(0.01)
    for number in range(50):
        ctx.emit(number)
    (folder / "emitted").touch()
    await asyncio.to_thread(ctx.emit, 50)
    for number in range(51, 1_200):  # more than a backlog holds
        ctx.emit(number)


async def endless(state, ctx):
    while True:
        ctx.emit("more")


talker = Graph("talk").node("n", talk).edge(START, "n")
babbler = Graph("endless").node("n", endless).edge(START, "n")


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_emits_return_while_redis_is_frozen_and_arrive_in_order(tmp_path, pool):
    with RedisServer(tmp_path / "redis") as redis, Cluster(redis.url, tmp_path) as cluster:
        cluster.coordinator(wait=False)
        cluster.worker(__name__, pool=pool, concurrency=1)
        run = cluster.client.submit("talk", {"folder": str(tmp_path)})
        wait_for((tmp_path / "started").exists)

        redis.process.signal_group(signal.SIGSTOP)
        (tmp_path / "frozen").touch()
        wait_for((tmp_path / "emitted").exists, "the emits to return")
        redis.process.signal_group(signal.SIGCONT)

        assert run.result(PATIENCE)["errors"] == {}
        assert [event.data for event in run.events() if event.type == "node_stream"] == list(range(1_200))

        # A node that never awaits is still unwound by its emits, and frees the only slot.
        babbling = cluster.client.submit("endless")
        next(event for event in babbling.events() if event.type == "node_stream")
        babbling.cancel()
        assert cluster.client.submit("talk", {"folder": str(tmp_path)}).result(PATIENCE)["errors"] == {}
