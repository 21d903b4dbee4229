"""Redis in cluster mode: three primaries with a replica each, and a fleet whose URL names one node."""

import os
from pathlib import Path
from unittest.mock import patch

import pytest
import redis
from redis.crc import key_slot

from tests.support.cluster import Cluster
from tests.support.redis_cluster import SLOTS, RedisCluster, cluster_command, cluster_node, is_up
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Client, Graph, RedisUnavailable
from wavegraph.checkpoints import RedisCheckpointer
from wavegraph.checkpoints.base import stored_name
from wavegraph.settings import Settings
from wavegraph.store.archiver import Archiver
from wavegraph.store.endpoint import Endpoint


def hold(state):
    Path(state["gate"], "entered").touch()
    wait_for(Path(state["gate"], "open").exists, "the gate")
    return {"held": True}


gated = (
    Graph("gated")
    .node("hold", hold)
    .node("left", lambda _: {"left": 1})
    .node("right", lambda _: {"right": 2})
    .node("add", lambda state: {"sum": state["left"] + state["right"]})
    .edge(START, "hold")
    .edge("hold", "left")
    .edge("hold", "right")
    .edge("left", "add")
    .edge("right", "add")
)
paying = Graph("paying").node("wait", lambda _, ctx: {"paid": [ctx.receive("paid", match=7).value for _ in "ab"]})
paying.edge(START, "wait")


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("nodes")) as servers:
        yield servers


@pytest.fixture(scope="module")
def fleet(servers, tmp_path_factory):
    """With the default prefix, and the URL of a node of another shard. Every write waits for the shard's replica."""
    stranger = next(node for node in servers.nodes if node not in servers.shard("wavegraph"))
    folder, waiting = tmp_path_factory.mktemp("fleet"), {"WAVEGRAPH_WAIT_FOR_REPLICAS": "1"}
    with patch.dict(os.environ, waiting):
        fleet = Cluster(stranger.url, folder, prefix="wavegraph", **waiting)
    with fleet:
        coordinator = fleet.coordinator(wait=False)
        fleet.worker(__name__, concurrency=2)
        coordinator.wait_for_line("is ready")
        yield fleet


def held_run(fleet, gate):
    run = fleet.client.submit("gated", {"gate": str(gate)})
    wait_for((gate / "entered").exists, "the node")
    return run


def finish(run, gate):
    (gate / "open").touch()
    assert run.result(PATIENCE)["sum"] == 3


def refusal(fleet, gate):
    with pytest.raises(RedisUnavailable) as refused:
        fleet.client.submit("gated", {"gate": str(gate)}, run_id="refused")
    return str(refused.value)


def assert_healthy(fleet):
    wait_for(lambda: all(check.verdict != "problem" for check in fleet.client.doctor()), "doctor")
    assert not [process.log for process in fleet.processes if "Traceback" in process.output()]


def test_signals_reach_their_key(fleet):
    fleet.client.signal("paid", "early" * 99, match=7, id="evt")
    run = fleet.client.submit("paying")
    assert run.result(PATIENCE)["_status"] == "paused"

    fleet.client.signal("paid", "late", match=7)

    assert run.result(PATIENCE)["paid"] == ["early" * 99, "late"]


def test_a_run_and_a_checkpoint_keep_to_one_slot(servers, fleet, tmp_path):
    finish(held_run(fleet, tmp_path), tmp_path)
    with RedisCheckpointer(fleet.url) as checkpointer:
        checkpointer.save("thread", "text", None)
        assert checkpointer.load("thread").text == "text"

    keys = {key for node in servers.nodes for key in node.client.scan_iter()}
    assert {key.partition(":")[0] for key in keys} == {"{wavegraph}"}
    assert "in cluster mode" in fleet.client.doctor()[0].text
    assert_healthy(fleet)


def test_a_planned_failover(servers, fleet, tmp_path):
    _, replica = servers.shard("wavegraph")
    with Client(fleet.url) as idle, RedisCheckpointer(fleet.url) as checkpointer:
        idle.doctor()
        revision = checkpointer.save("planned", "before", None)
        run = held_run(fleet, tmp_path)

        cluster_command(replica, "FAILOVER")
        wait_for(lambda: servers.shard("wavegraph")[0] is replica, "the failover")

        assert idle.doctor()[0].verdict == "ok"
        checkpointer.save("planned", "after", revision)
    finish(run, tmp_path)
    assert_healthy(fleet)


def test_a_run_goes_to_the_archive_and_comes_back_across_a_failover(servers, fleet, tmp_path):
    archive = f"sqlite:///{tmp_path}/archive.db"
    settings = Settings(archive_after_seconds=0)
    with Client(fleet.url, archive=archive) as client:
        database = client._cluster.database
        archiver = Archiver(database.direct, database.archive, settings)
        run = client.submit("paying", run_id="archived")
        run.result(PATIENCE)
        run.cancel()
        wait_for(lambda: run.status() == "cancelled", "the cancel")
        events = list(run.events())
        wait_for(lambda: archiver.work() or not database.direct.command("EXISTS", database.keys.run(run._uid)))

        wait_for(servers.is_whole, "the replicas")
        _, replica = servers.shard("wavegraph")
        cluster_command(replica, "FAILOVER")
        wait_for(lambda: servers.shard("wavegraph")[0] is replica, "the failover")
        wait_for(servers.is_whole, "the replicas")

        assert list(client.get("archived").events()) == events
        run.retry()
        assert run.result(PATIENCE)["_status"] == "paused"
        assert client.count(search="archived") == 1
        run.delete(force=True)
        assert client.count(search="archived") == 0
        database.command("DEL", database.keys.archive())  # The other tests' clients have no archive.


def test_the_slot_moves_to_another_shard(servers, fleet, tmp_path):
    slot, (source, _) = key_slot(b"wavegraph"), servers.shard("wavegraph")
    target = next(node for node in servers.nodes if node is not source and node.client.role()[0] == "master")
    run = held_run(fleet, tmp_path)

    def move(most):
        keys = cluster_command(source, "GETKEYSINSLOT", slot, most)
        return keys and source.client.migrate("127.0.0.1", target.port, keys, 0, 10_000)

    cluster_command(target, "SETSLOT", slot, "IMPORTING", source.id)
    cluster_command(source, "SETSLOT", slot, "MIGRATING", target.id)
    move(5)
    with pytest.raises(RedisUnavailable, match="is being moved to another shard"):
        fleet.client.submit("gated", {"gate": str(tmp_path)})
    wait_for(lambda: not move(1000), "the last key")
    for node in (target, source):
        cluster_command(node, "SETSLOT", slot, "NODE", target.id)

    finish(run, tmp_path)
    assert_healthy(fleet)


def test_one_connection_that_finds_the_successor_of_a_frozen_primary_moves_the_others(servers, fleet):
    """A coordinator has several, and would stand still for the timeout of each in turn."""
    wait_for(servers.is_whole, "the replicas")
    primary, replica = servers.shard("wavegraph")
    endpoint = Endpoint.of(Settings(url=fleet.url))
    with redis.Redis.from_pool(endpoint.pool()) as idle, redis.Redis.from_pool(endpoint.pool()) as new:
        assert idle.info()["tcp_port"] == primary.port
        others = [node for node in servers.nodes if node is not primary]

        primary.process.freeze()
        try:
            wait_for(lambda: all(servers.view(node, "wavegraph")[0] == replica.port for node in others), "the failover")
            assert new.info()["tcp_port"] == idle.info()["tcp_port"] == replica.port
        finally:
            primary.process.thaw()


def test_a_killed_primary_that_the_url_names(servers, fleet, tmp_path):
    wait_for(servers.is_whole, "the replicas")
    primary, replica = servers.shard("wavegraph")
    with Client(primary.url) as client:
        run = client.get(held_run(fleet, tmp_path).id)

        primary.process.kill()
        wait_for(lambda: replica.client.role()[0] == "master" and is_up(replica), "the failover")

        assert run.status() == "running"
        wait_for(lambda: "only 0 of 1 replicas" in refusal(fleet, tmp_path), "a write that waits in vain")
        primary.start()
        finish(run, tmp_path)
    assert_healthy(fleet)


def test_a_single_shard(tmp_path):
    with cluster_node(tmp_path) as node, Client(node.url) as client, RedisCheckpointer(node.url) as checkpointer:
        with (
            Client(node.url.removesuffix("0") + "1") as other,
            pytest.raises(RedisUnavailable, match="Correct the URL"),
        ):
            other.doctor()
        with pytest.raises(RedisUnavailable, match="no node of its cluster serves hash slot"):
            client.doctor()
        cluster_command(node, "ADDSLOTSRANGE", 0, SLOTS - 1)
        wait_for(lambda: is_up(node), "the slots")
        untagged = f"wavegraph:checkpoint:{stored_name('old')}"
        node.client.hset(untagged, mapping={"document": "before", "revision": "1"})

        assert client.doctor()[0].verdict == "ok"
        rights = ("~{wavegraph}:*", "+@read", "+@write", "+@scripting", "+@connection", "+cluster|slots")
        node.client.execute_command("ACL", "SETUSER", "app", "on", ">pw", *rights)
        with RedisCheckpointer(node.url.replace("//", "//app:pw@")) as restricted:
            restricted.save("new", "text", None)
            assert checkpointer.load("new").text == "text"
            restricted.delete("new")
        checkpointer.save("old", "after", checkpointer.load("old").revision)
        assert (node.client.keys(), node.client.hget(untagged, "document")) == ([untagged], "after")
