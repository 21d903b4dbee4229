"""Every kind of connection follows the primary when it moves, and with the setting, no accepted write is lost."""

import socket
import threading
from contextlib import ExitStack, closing, suppress
from unittest.mock import MagicMock
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
import redis
from kombu import Consumer, Queue

from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, rigged_coordinator, worker
from tests.support.cluster import Cluster
from tests.support.processes import Process, free_port
from tests.support.proxy import Proxy
from tests.support.redis_server import RedisServer
from tests.support.sentinels import WatchedRedis
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import CheckpointError, Client, RedisUnavailable
from wavegraph.broker.app import App
from wavegraph.checkpoints.redis import RedisCheckpointer
from wavegraph.embedded.programs import server_program
from wavegraph.settings import Settings
from wavegraph.store import notifier
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint
from wavegraph.store.health import check_replication
from wavegraph.store.replicas import replicas_needed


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
    wait_for(lambda: len(direct.graphs()) == 2 * len(POOLS), "the graphs")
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


def replicated(stack, folder, count):
    primary = stack.enter_context(RedisServer(folder / "primary", "--repl-diskless-sync-delay", 0))
    options = ("--replicaof", "127.0.0.1", primary.port, "--repl-diskless-sync-delay", 0)
    replicas = [stack.enter_context(RedisServer(folder / f"replica{n}", *options)) for n in range(count)]
    primary.client.set("written", 1)
    wait_for(lambda: primary.client.wait(count, 100) == count, "the replicas")
    return primary, replicas


def test_a_replica_that_could_not_be_promoted_does_not_stand_in_for_one_that_could(stack, tmp_path, monkeypatch):
    """For up to ten seconds after a former primary has become a replica, Sentinel does not know that it has."""
    monkeypatch.setattr("wavegraph.store.replicas._WAIT_MILLISECONDS", 200)
    primary, (former, promotable) = replicated(stack, tmp_path, 2)
    database = database_at(stack, primary.url, wait_for_replicas=1)
    database.endpoint.primary.replicas, database.endpoint.primary.unfit = 1, {("127.0.0.1", former.port)}

    def write():
        with suppress(RedisUnavailable), database.replicated():
            return database.command("SET", "key", 1)

    wait_for(write, "a write to be accepted")
    promotable.client.replicaof("NO", "ONE")

    with pytest.raises(RedisUnavailable, match="has only 0 of 1 replicas in step"), database.replicated():
        database.command("SET", "key", 2)


@pytest.mark.parametrize("how", ["planned", "killed"])
def test_a_sentinel_failover_loses_no_accepted_run(stack, tmp_path, monkeypatch, how):
    primary, replicas = replicated(stack, tmp_path, 2)
    port, settings = free_port(), tmp_path / "sentinel.conf"
    settings.write_text(
        f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
        "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n"
    )
    sentinel = Process([server_program(), settings, "--sentinel"], tmp_path / "sentinel.log", cwd=tmp_path)
    stack.callback(sentinel.kill)
    url = f"redis+sentinel://127.0.0.1:{port}/main/0"
    monkeypatch.setenv("WAVEGRAPH_WAIT_FOR_REPLICAS", "1")
    cluster = stack.enter_context(Cluster(url, tmp_path))
    sentinel.wait_for_line("+slave")
    worker(cluster, "threads", concurrency=1)
    careless, careful = database_at(stack, url), database_at(stack, url, wait_for_replicas=1)
    wait_for(lambda: careless.now() and careful.now() and replicas_needed(careful.endpoint) == 2, "both replicas")

    if how == "planned":
        with redis.Redis("127.0.0.1", port, protocol=2) as admin:
            admin.execute_command("SENTINEL", "FAILOVER", "main")
    else:
        primary.process.kill()
    accepted = []

    def submit():
        with suppress(RedisUnavailable):
            accepted.append(cluster.client.submit("threads").id)
        return "+switch-master" in sentinel.output()

    wait_for(submit, "the failover")
    before = len(accepted)
    wait_for(lambda: submit() and len(accepted) > before, "a submit to the new primary")

    [promoted] = [each for each in replicas if each.client.info()["role"] == "master"]
    assert set(promoted.client.hkeys(f"{cluster.prefix}:ids")) >= set(accepted)
    assert careless.call(careless.redis.info)["tcp_port"] == promoted.port


def test_planned_failovers_in_a_row_lose_no_write_whichever_sentinel_is_asked(stack, tmp_path):
    """The second comes before all sentinels know that the former primary has become a replica."""
    watched, accepted = stack.enter_context(WatchedRedis(tmp_path)), []
    hosts = urlsplit(watched.url).netloc.split(",")
    writers = [
        database_at(stack, f"redis+sentinel://{','.join(hosts[n:] + hosts[:n])}/main/0", wait_for_replicas=1)
        for n in range(3)
    ]

    def write_until(condition):
        def write():
            for writer in writers:
                with suppress(RedisUnavailable), writer.replicated():
                    writer.command("SADD", "written", name := uuid4().hex)
                    accepted.append(name)
            return condition()

        wait_for(write, "the failover")

    first = watched.primary()
    write_until(lambda: watched.primary() is not first or watched.ask_for_failover())
    write_until(watched.is_whole)
    second = watched.primary()
    write_until(lambda: watched.primary() is not second or watched.ask_for_failover())

    assert accepted and watched.primary().client.smembers("written") >= set(accepted)


def test_a_write_counts_only_once_the_replicas_have_it(stack, tmp_path, monkeypatch):
    primary, [replica] = replicated(stack, tmp_path, 1)
    monkeypatch.setattr("wavegraph.store.replicas._WAIT_MILLISECONDS", 300)
    monkeypatch.setenv("WAVEGRAPH_WAIT_FOR_REPLICAS", "1")
    cluster = stack.enter_context(Cluster(primary.url, tmp_path, WAVEGRAPH_WAIT_FOR_REPLICAS=1))
    saver = stack.enter_context(RedisCheckpointer(primary.url))
    cluster.coordinator(wait=False)
    worker(cluster, "threads")
    trial = in_mid_wave(cluster, "threads")

    def verdict(count):
        return check_replication(database_at(stack, primary.url, wait_for_replicas=count))[0].verdict

    assert (verdict(0), verdict(1)) == ("warning", "ok")

    replica.process.freeze()
    trial.ledger.open("all")
    with pytest.raises(RedisUnavailable, match="only 0 of 1 replicas"):
        cluster.client.submit("threads", run_id="again")
    with pytest.raises(CheckpointError, match="only 0 of 1 replicas"):
        saver.save("thread", "1", None)
    reader = database_at(stack, primary.url, wait_for_replicas=1)
    with reader.replicated(), pytest.raises(RedisUnavailable, match="only 0 of 1 replicas"):
        reader.pipeline([("GET", "written")])
    assert (verdict(1), trial.run.status()) == ("problem", "running")

    replica.process.thaw()
    trial.finish()
    assert cluster.client.submit("threads", run_id="again").id == "again"
    with reader.replicated():
        reads = [("EXISTS", "written"), ("HGETALL", "absent"), ("HGET", "written", "field")]
        assert reader.pipeline(reads, despite_damage=True) == [1, {}, None]


@pytest.mark.parametrize(
    ("seen", "down", "verdict", "remedy"),
    [(2, 0, "ok", ""), (1, 0, "warning", "Sentinel notices a replica"), (2, 1, "warning", "Start what is down")],
)
def test_doctor_judges_replicas_by_what_sentinel_sees(monkeypatch, seen, down, verdict, remedy):
    monkeypatch.setattr("wavegraph.store.health._info", lambda database: {"connected_slaves": 2})
    database = MagicMock()
    database.endpoint.wait_for_replicas = 1
    database.endpoint.primary.replicas, database.endpoint.primary.servers_down = seen, down

    [check] = check_replication(database)

    assert check.verdict == verdict and check.remedy.startswith(remedy)


def test_closing_does_not_wait_for_a_primary_that_has_gone_silent(stack, redis_server):
    link = stack.enter_context(Proxy(redis_server.port))
    app = App(Endpoint.of(Settings(url=f"{link.url}?socket_timeout={2 * PATIENCE}", prefix="silent")))
    connection = app.connection_for_read()
    Consumer(connection.default_channel, [Queue("queue", no_declare=True)], no_ack=True).consume()
    with pytest.raises(TimeoutError):
        connection.drain_events(timeout=0.001)
    link.silence_connections()
    connection.default_channel._reply_deadline = 0

    closer = threading.Thread(target=connection.collect, daemon=True)
    closer.start()

    wait_for(lambda: not closer.is_alive(), "the connection to close")


def test_progress_on_a_slow_link_counts_as_life(stack, redis_server):
    link = stack.enter_context(Proxy(redis_server.port))
    link.bytes_a_second = 8e6
    database, text = database_at(stack, f"{link.url}?socket_timeout=0.5"), "x" * 16_000_000

    assert database.command("EVAL", "return #ARGV[1]", 0, text) == len(text)

    link.silence_connections()
    with pytest.raises(RedisUnavailable, match="Timeout"):
        database.command("PING")
