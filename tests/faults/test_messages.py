"""Connections drop or go silent, and replies and messages are lost, repeated or damaged."""

import base64
import json
import signal
import sys

import pytest

from tests.faults.graphs import threads
from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, start_all
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Client, RedisUnavailable
from wavegraph.broker.messages import CALLBACK, NODE_TASK
from wavegraph.store.scripts import load_script

SLOTS = 3


@pytest.fixture(scope="module")
def proxy(redis_server):
    with Proxy(redis_server.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def shared(proxy, tmp_path_factory):
    with Cluster(f"{proxy.url}?socket_timeout=3", tmp_path_factory.mktemp("cluster")) as cluster:
        start_all(cluster, concurrency=SLOTS)
        Trial(cluster, "threads").finish()  # so that Redis knows the scripts by their hashes
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    assert [process.popen.poll() for process in shared.processes[: 1 + len(POOLS)]] == [None] * (1 + len(POOLS))
    assert_calm(*shared.processes[: 1 + len(POOLS)])


def filling(cluster, pool):
    """A run that takes every slot of that pool's worker."""
    trial = Trial(cluster, pool, a="wait", b="wait", c="wait")
    for node in "abc":
        trial.reach(node)
    return trial


def queued(cluster, redis, pool):
    """The key of the pool's queue, once it holds a message."""
    return wait_for(lambda: redis.keys(f"{cluster.prefix}:queue:{pool}.*"), "a queued message")[0]


def mark_of(script):
    return load_script(script).sha.encode()


def test_connections_are_dropped_under_load(cluster, proxy):
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]

    for _ in range(4):
        trials += [Trial(cluster, pool) for pool in POOLS * 3]
        trials[-1].reach("first")
        proxy.drop_connections()

    for trial in trials:
        trial.finish()


def test_a_worker_that_has_reconnected_takes_a_task_for_each_free_slot_and_no_more(cluster, proxy, redis_server):
    redis, worker = redis_server.client, cluster.processes[1]
    earlier = [Trial(cluster, "prefork", first="wait") for _ in range(SLOTS - 1)]
    for trial in earlier:
        trial.reach("first")
    proxy.drop_connections()
    said = len(worker.output())
    wait_for(lambda: "working again" in worker.output()[said:], "the worker to reconnect")

    later = [Trial(cluster, "prefork", first="wait") for _ in range(SLOTS)]

    later[0].reach("first")
    line = queued(cluster, redis, "prefork")
    assert line.endswith("/3"), "the worker took it without a slot, and it was sent again"
    wait_for(lambda: redis.llen(line) == SLOTS - 1, "the others to wait in the queue")
    for trial in earlier:
        trial.ledger.open("all")
    for trial in later:
        trial.reach("first")
    for trial in [*later, *earlier]:
        trial.finish()


def test_connections_go_silent(cluster, proxy):
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]
    cluster.client.close()

    proxy.silence_connections()

    for trial in trials:
        trial.ledger.open("b1")
    for trial in trials:
        trial.finish()
    proxy.drop_connections()


@pytest.mark.parametrize("script", ["submit", "claim", "report", "commit"])
def test_the_reply_to_a_write_is_lost(cluster, proxy, script):
    runs = len(cluster.client.runs(limit=1000))

    for pool in POOLS:
        proxy.to_lose.append(mark_of(script))
        Trial(cluster, pool).finish()
        assert proxy.to_lose == []

    assert len(cluster.client.runs(limit=1000)) == runs + len(POOLS)


def test_an_answer_whose_reply_is_lost_is_still_reported_as_accepted(cluster, proxy):
    trial = Trial(cluster, "threads", a="ask", b="ask")
    trial.run.result(PATIENCE)
    first, second = trial.run.interrupts()
    trial.run.answer(first.id, True)
    proxy.to_lose.append(mark_of("request"))

    trial.run.answer(second.id, True)

    assert proxy.to_lose == []
    trial.finish(a=2, b=2)


def test_tasks_and_callbacks_are_lost_on_the_wire(cluster, proxy):
    for pool in POOLS:
        proxy.to_lose += [f'"task":"{NODE_TASK}","id"'.encode(), f'"headers":{{"task":"{CALLBACK}"}}'.encode()] * 2
        proxy.to_lose += [b'"group_index":2'] * 2  # each twice: the reply to its push, and then its delivery
        Trial(cluster, pool).finish()
        assert proxy.to_lose == []


def test_the_queues_are_purged(cluster, redis_server):
    redis = redis_server.client
    trials = [filling(cluster, pool) for pool in POOLS] + [Trial(cluster, pool) for pool in POOLS]
    for pool in POOLS:
        queued(cluster, redis, pool)

    redis.delete(*redis.keys(f"{cluster.prefix}:queue:*"), *redis.keys(f"{cluster.prefix}:chord:*"))

    for trial in trials:
        trial.finish()


def damaged(text):
    """Variants of a real message, each with a delivery tag of its own."""
    good = json.loads(text)
    good["body"] = base64.b64encode(good["body"].encode()).decode()
    properties = good["properties"] | {"body_encoding": "base64"}

    def body(value):
        return {"body": base64.b64encode(json.dumps(value).encode()).decode()}

    changes = [
        {"body": "not base64!"},
        {"body": base64.b64encode(b"not JSON").decode()},
        body("no list"),
        body([[], {}, {}]),
        body([[99, "uid", 1], {}, {}]),
        {"content-type": "application/x-python-serialize"},
        {"headers": None},
        {"headers": {"task": NODE_TASK}},
        {"headers": good["headers"] | {"task": "nobody.knows"}},
        {"headers": good["headers"] | {"eta": "soon"}},
    ]
    return [b"\xff\x00", "{", "[1]", "null", "{}"] + [
        json.dumps(good | change | {"properties": properties | {"delivery_tag": str(tag)}})
        for tag, change in enumerate(changes)
    ]


@pytest.mark.parametrize("pool", POOLS)
def test_repeated_damaged_and_newer_messages_harm_nothing(cluster, redis_server, pool):
    redis = redis_server.client
    trials = [filling(cluster, pool), Trial(cluster, pool)]
    queue = queued(cluster, redis, pool)
    message = redis.lindex(queue, 0)

    redis.rpush(queue, *damaged(message) * SLOTS, message, message)
    redis.rpush(f"{cluster.prefix}:queue:coordinators", *damaged(message))

    for trial in trials:
        trial.finish()
    filling(cluster, pool).finish()
    for process in (cluster.processes[0], cluster.processes[1 + POOLS.index(pool)]):
        assert "has format 99" in process.output()


DYING_SUBMITTER = """
import os, signal, socket, sys
from redis.connection import AbstractConnection
from wavegraph import Client

send = AbstractConnection.send_packed_command

def send_and_die(self, command, *args, **kwargs):
    data = b"".join(command)
    if sys.argv[1].encode() not in data:
        return send(self, command, *args, **kwargs)
    self._sock.sendall(data[: int(len(data) * float(sys.argv[2]))])
    os.kill(os.getpid(), signal.SIGKILL)

AbstractConnection.send_packed_command = send_and_die
Client().submit("threads", {"ledger": sys.argv[3], "do": {}}, run_id=sys.argv[1])
"""


@pytest.mark.parametrize(("run_id", "share_sent"), [("sent-in-part", 0.5), ("sent-in-full", 1)])
def test_a_submitter_that_dies_in_mid_call_leaves_a_whole_run_or_none(cluster, ledger, run_id, share_sent):
    submitter = cluster.start(sys.executable, "-c", DYING_SUBMITTER, run_id, share_sent, ledger)
    assert submitter.wait() == -signal.SIGKILL

    if share_sent == 1:
        ledger.wait_for_call("last")
    else:
        assert run_id not in [run.id for run in cluster.client.runs()]

    again = cluster.client.submit("threads", {"ledger": str(ledger), "do": {}}, run_id=run_id)
    assert again.result(PATIENCE)["_status"] == "done"
    assert ledger.count("first") == 1


def test_a_client_follows_a_name_that_moves_from_a_demoted_master_to_the_new_one(redis_server, tmp_path):
    with (
        RedisServer(tmp_path / "old", "--replicaof", "127.0.0.1", redis_server.port) as demoted,
        Proxy(demoted.port) as name,
        Client(name.url, prefix="moving") as client,
    ):
        with pytest.raises(RedisUnavailable):
            client.submit(threads)
        client.graphs()  # which leaves a connection to the old one

        name.target = redis_server.port

        assert client.submit(threads).status() == "running"
