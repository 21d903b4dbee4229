"""Redis dies, forgets, fails over or fills up. Every process recovers unaided."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import redis

from tests.faults.graphs import SHORT_LEASE
from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, start_all
from tests.support.cluster import Cluster
from tests.support.processes import Process, free_port, is_gone
from tests.support.redis_server import RedisServer, server_program
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import AsyncClient, RedisUnavailable

DURABLE = ("--appendfsync", "always")  # with everysec and a busy disk, a kill loses acknowledged writes


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), *DURABLE) as server:
        yield server


@pytest.fixture(scope="module")
def shared(server, tmp_path_factory):
    with Cluster(server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        start_all(cluster)
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    assert [process.popen.poll() for process in shared.processes] == [None] * (1 + len(POOLS))
    assert_calm(*shared.processes)


def test_an_outage_longer_than_the_lease_repeats_nothing_and_is_logged_once(tmp_path):
    with (
        RedisServer(tmp_path / "redis", *DURABLE) as server,
        Cluster(server.url, tmp_path, WAVEGRAPH_LEASE_SECONDS=2 * SHORT_LEASE) as cluster,
    ):
        processes = start_all(cluster)
        trials = [in_mid_wave(cluster, pool) for pool in POOLS]
        server.process.kill()
        for _ in range(3):  # each tries for two seconds
            with pytest.raises(RedisUnavailable, match="cannot be reached"):
                Trial(cluster, "prefork")

        server.start()

        for process in processes:
            process.wait_for_line("Redis is working again")
            assert process.output().count("Trying again") == 1
        for trial in trials:
            trial.finish()
        assert len(cluster.client.runs()) == len(trials)
        assert_calm(*processes)


def test_redis_is_killed_and_restarted_under_load(cluster, server):
    held = [in_mid_wave(cluster, pool) for pool in POOLS]
    trials = []

    for _ in range(3):
        trials += [Trial(cluster, pool) for pool in POOLS * 8]
        trials[-1].reach("first")
        server.process.kill()
        server.start()

    for trial in [*held, *trials]:
        trial.finish()


def test_waiting_clients_carry_on_after_an_outage(cluster, server):
    trial = in_mid_wave(cluster, "threads")

    async def wait(what):
        async with AsyncClient(cluster.url, prefix=cluster.prefix) as client:
            run = await client.get(trial.run.id)
            return await run.result(PATIENCE) if what == "result" else [event async for event in run.events()]

    def listeners():
        return [
            count for channel in server.client.pubsub_channels() for _, count in server.client.pubsub_numsub(channel)
        ]

    with ThreadPoolExecutor(4) as threads:
        results = [threads.submit(trial.run.result, PATIENCE), threads.submit(asyncio.run, wait("result"))]
        events = [threads.submit(list, trial.run.events()), threads.submit(asyncio.run, wait("events"))]
        wait_for(lambda: listeners() == [2, 2], "all four to wait")
        server.process.kill()
        trial.ledger.open("b1")
        with pytest.raises(TimeoutError, match="cannot be reached"):
            trial.run.result(0.1)

        server.start()

        trial.finish()
        assert [each.result(PATIENCE) for each in results] == [trial.run.result()] * 2
        assert [each.result(PATIENCE) for each in events] == [list(trial.run.events())] * 2


def test_a_full_redis_refuses_submits_takes_cancels_and_loses_nothing(cluster, server):
    finishing, cancelled = ([in_mid_wave(cluster, pool) for pool in POOLS] for _ in range(2))
    leases = f"{cluster.prefix}:leases"
    server.client.config_set("maxmemory", 1)
    try:
        with pytest.raises(RedisUnavailable, match="is full"):
            Trial(cluster, "prefork")
        for trial in finishing:
            trial.ledger.open("b1")
        for trial in cancelled:
            assert trial.run.cancel()
            assert trial.run.result(PATIENCE)["_status"] == "cancelled"
        wait_for(lambda: is_gone(cancelled[0].reach("b")), "the cancelled node to be terminated")
        cancelled[1].ledger.open("b1")
        before = dict(server.client.zrange(leases, 0, -1, withscores=True))
        assert len(before) == len(finishing)
        wait_for(lambda: all(server.client.zscore(leases, each) > end for each, end in before.items()), "renewals")
    finally:
        server.client.config_set("maxmemory", 0)

    for trial in finishing:
        trial.finish()


def test_a_run_ends_although_redis_forgets_outcomes_that_it_had_acknowledged(cluster, server, tmp_path):
    """The holders are alive and have moved on, so their leases must not be renewed."""
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]
    shutil.copytree(server.folder, tmp_path / "earlier")
    for trial in trials:
        trial.finish()

    server.process.kill()
    shutil.copytree(tmp_path / "earlier", server.folder, dirs_exist_ok=True)
    server.start()

    for trial in trials:
        trial.finish(b=2, last=2)


def test_workers_publish_their_graphs_again_when_redis_comes_back_empty(cluster, server):
    server.client.flushall()

    wait_for(lambda: len(cluster.client.graphs()) == 2 * len(POOLS), "the graphs")

    for pool in POOLS:
        Trial(cluster, pool).finish()


def test_sentinel_fails_over(tmp_path):
    with ExitStack() as stack:
        master = stack.enter_context(RedisServer(tmp_path / "master", "--repl-diskless-sync-delay", 0))
        replica = stack.enter_context(RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", master.port))
        wait_for(lambda: replica.client.info()["master_link_status"] == "up", "the replica")
        port, settings = free_port(), tmp_path / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {port}\nrequirepass watchword\nsentinel monitor main 127.0.0.1 {master.port} 1\n"
            "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
        )
        sentinel = Process([server_program(), settings, "--sentinel"], tmp_path / "sentinel.log", cwd=tmp_path)
        stack.callback(sentinel.kill)
        sentinel.wait_for_line("+slave")
        url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{port}/main/0?sentinel_password=watchword"
        cluster = stack.enter_context(Cluster(url, tmp_path))
        processes = start_all(cluster)
        trials = [in_mid_wave(cluster, pool) for pool in POOLS]
        with redis.Redis.from_url(master.url, single_connection_client=True) as writer:
            writer.set("written last", 1)
            wait_for(lambda: writer.wait(1, 100), "the replica to catch up")

        master.process.kill()

        for trial in trials:
            trial.finish()
        for pool in POOLS:
            Trial(cluster, pool).finish()
        assert replica.client.info()["role"] == "master"
        assert_calm(*processes)
        assert not any("watchword" in process.output() for process in processes)
