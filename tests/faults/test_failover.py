"""Every kind of connection follows the primary when it moves."""

import socket
import threading
from contextlib import ExitStack, closing

import pytest

from tests.faults.trials import POOLS, Trial, assert_calm, rigged_coordinator, worker
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Client, RedisUnavailable
from wavegraph.checkpoints.redis import RedisCheckpointer
from wavegraph.settings import Settings
from wavegraph.store import notifier
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def database_at(stack, url, **settings):
    return stack.enter_context(closing(Database(Endpoint.of(Settings(url=url, **settings)), patience=0.2)))


class Named:
    """Two servers behind one name. The old primary hears nothing from the new one, so whoever stays on it is stuck."""

    def __init__(self, stack, folder):
        self.old = stack.enter_context(RedisServer(folder / "old"))
        self.new = stack.enter_context(RedisServer(folder / "new"))
        self._name = stack.enter_context(Proxy(self.old.port))
        self.url = self._name.url
        self._nobody = stack.enter_context(socket.create_server(("127.0.0.1", 0)))  # never answers

    def fail_over(self):
        self._name.target = self.new.port
        self.old.client.replicaof("127.0.0.1", self._nobody.getsockname()[1])


@pytest.fixture
def named(stack, tmp_path):
    return Named(stack, tmp_path)


def test_a_failover_behind_one_name(stack, named, tmp_path):
    """The coordinator does not sweep, so the chords must work too. The new primary starts empty."""
    cluster = stack.enter_context(Cluster(named.url, tmp_path))
    workers = [worker(cluster, pool, concurrency=1, wait=False) for pool in POOLS]
    rigged_coordinator(cluster, "no_sweep")
    for pool, process in zip(POOLS, workers, strict=True):
        process.wait_for_line("serves")
        Trial(cluster, pool).finish()

    named.fail_over()

    direct = stack.enter_context(Client(named.new.url, prefix=cluster.prefix))
    wait_for(lambda: len(direct.graphs()) == 4, "the graphs")
    for pool in POOLS:
        Trial(cluster, pool).finish()
    assert_calm(*workers)


@pytest.mark.parametrize("writes", [True, False], ids=["a writer", "a reader"])
def test_a_subscription_leaves_the_replica(stack, named, monkeypatch, writes):
    if not writes:
        monkeypatch.setattr(notifier, "RECHECK_SECONDS", 0.1)
    database, woken = database_at(stack, named.url), threading.Event()
    stack.enter_context(notifier.Notifier(database).subscribed("channel", woken.set))
    assert woken.wait(PATIENCE)
    database.now()  # leaves an idle connection to the old primary

    named.fail_over()
    if writes:
        database.command("SET", "key", 1)

    wait_for(lambda: named.new.client.publish("channel", ""), "the subscription", patience=20)
    named.new.client.set("server", "new")
    wait_for(lambda: database.command("GET", "server") == "new", "reads to follow", patience=20)


def test_a_checkpointer_leaves_the_replica(stack, named):
    saver, other, direct = (
        stack.enter_context(RedisCheckpointer(url)) for url in (named.url, named.url, named.new.url)
    )
    assert saver.load("thread") is other.load("thread") is None

    named.fail_over()
    first = saver.save("thread", "1", None)
    other.save("thread", "2", first)  # The replica lacks this revision, which is no conflict.

    assert direct.load("thread").text == "2"


def test_a_url_that_names_a_replica_is_refused_in_plain_words(stack, named):
    named.fail_over()

    with pytest.raises(RedisUnavailable, match="is a replica, and takes no writes"):
        database_at(stack, named.old.url).command("SET", "key", 1)
