import re

import pytest
import redis

from tests.client.helpers import finding, kinds
from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Client, Graph
from wavegraph.client import cluster_of
from wavegraph.store.members import Member
from wavegraph.web.metrics import exposition


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("doctor")) as server:
        yield server


@pytest.fixture
def server(own_server):
    """Whose settings a test may change."""
    before = own_server.client.config_get("maxmemory", "maxmemory-policy", "appendfsync")
    yield own_server
    for name, value in before.items():
        own_server.client.config_set(name, value)


def verdicts(url):
    with Client(url) as client:
        return {check.name: check.verdict for check in client.doctor()}


def test_a_safe_redis_with_no_process(server):
    assert verdicts(server.url) == {
        **dict.fromkeys(["version", "persistence", "eviction", "memory", "queues"], "ok"),
        **dict.fromkeys(["coordinators", "workers"], "problem"),
    }


@pytest.mark.parametrize(
    ("settings", "name", "verdict"),
    [
        ({"appendfsync": "no"}, "persistence", "warning"),
        ({"maxmemory-policy": "allkeys-lru", "maxmemory": "1gb"}, "eviction", "problem"),
        ({"maxmemory-policy": "allkeys-lru"}, "eviction", "warning"),
        ({"maxmemory-policy": "volatile-lru", "maxmemory": "1gb"}, "eviction", "warning"),
        ({"maxmemory": "1"}, "memory", "problem"),
    ],
)
def test_unsafe_settings(server, settings, name, verdict):
    for setting, value in settings.items():
        server.client.config_set(setting, value)

    assert verdicts(server.url)[name] == verdict


@pytest.mark.parametrize(("denied", "verdict"), [(["-config"], "ok"), (["-config", "-info"], "unknown")])
def test_a_user_who_may_not_look(server, denied, verdict):
    server.client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", "~*", "&*", "+@all", *denied)

    found = verdicts(server.url.replace("//", "//app:pw@"))

    assert [found[name] for name in ("version", "persistence", "eviction")] == [verdict] * 3


def test_a_replica(server, tmp_path):
    with RedisServer(tmp_path, "--replicaof", "127.0.0.1", server.port) as replica, Client(replica.url) as client:
        check = client.doctor()[0]

    assert (check.name, check.verdict, check.remedy) == ("version", "problem", "Point the URL at the primary.")


@pytest.mark.parametrize(("version", "verdict"), [("6.2.14", "problem"), ("7.0.0", "ok"), ("10.0.0", "ok")])
def test_the_version_that_redis_reports(server, monkeypatch, version, verdict):
    info = redis.Redis.info
    monkeypatch.setattr(redis.Redis, "info", lambda client: info(client) | {"redis_version": version})

    assert verdicts(server.url)["version"] == verdict


def test_without_config_or_a_log_both_doctor_and_a_coordinator_say_so(tmp_path):
    with (
        RedisServer(tmp_path, "--appendonly", "no", "--rename-command", "CONFIG", "") as server,
        Cluster(server.url, tmp_path) as cluster,
    ):
        assert verdicts(server.url)["persistence"] == "problem"
        cluster.coordinator(wait=False).wait_for_line("Set `appendonly yes`")


def failing(url, prefix=None):
    """The checks that would set off the alert."""
    with Client(url, prefix=prefix) as client:
        return re.findall(r'check_failing\{check="(\w+)"\} 1', exposition(client._cluster).decode())


ONE_NODE = Graph("one").node("only", lambda _: None).edge(START, "only")


def memory_check(client):
    return next(check for check in client.doctor() if check.name == "memory")


def test_a_full_redis_names_its_largest_runs_until_one_is_deleted(server):
    with Client(server.url, prefix="full") as client:
        small = client.submit(ONE_NODE, run_id="small")
        large = client.submit(ONE_NODE, {"text": "x" * 12_000_000}, run_id="large")
        client.close()  # Valkey keeps a busy connection's buffer, which has grown to the size of that value.
        assert "redis_full" not in kinds(small)
        server.client.config_set("maxmemory", "10mb")

        check, first = memory_check(client), small.explain().findings[0]

        assert (check.verdict, first.kind) == ("problem", "redis_full")
        for text in (check.text, first.text):
            assert re.search(r"is full.* are 'large' of 'one' \(running, 1\d\.\d MB\), 'small' of", text)
        assert failing(server.url, "full") == ["memory"]
        large.delete(force=True)
        wait_for(lambda: "redis_full" not in kinds(small), "the memory to be freed")


def test_only_so_many_runs_are_measured(server, monkeypatch):
    monkeypatch.setattr("wavegraph.store.sizes._RUNS_AT_AN_END", 2)
    with Client(server.url, prefix="many") as client:
        for number in range(7):
            client.submit(ONE_NODE, {"text": "x" * 100_000 * (number == 0)}, run_id=f"run-{number}")
        server.client.config_set("maxmemory", 1)

        assert "Of 7 runs, 4 were measured, and the largest are 'run-0'" in memory_check(client).text


@pytest.mark.parametrize(("megabytes", "verdict"), [(950, "warning"), (990, "problem")])
def test_a_redis_short_of_its_limit_that_bars_measuring(server, monkeypatch, megabytes, verdict):
    server.client.execute_command("ACL", "SETUSER", "app", "reset", "on", ">pw", "~*", "&*", "+@all", "-memory")
    monkeypatch.setattr(redis.Redis, "info", lambda _: {"used_memory": megabytes << 20, "maxmemory": 1000 << 20})
    with Client(server.url.replace("//", "//app:pw@")) as client:
        check = memory_check(client)

    assert check.verdict == verdict
    assert re.search("full.*MEMORY USAGE is not allowed", check.text)


def test_a_providers_defaults_pass_while_a_replica_stands_in_for_the_log(tmp_path):
    options = ["--appendonly", "no", "--rename-command", "CONFIG", "", "--repl-diskless-sync-delay", 0]
    with RedisServer(tmp_path / "primary", *options, "--maxmemory-policy", "volatile-lru") as server:
        assert failing(server.url) == ["persistence"]
        with RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", server.port):
            wait_for(lambda: verdicts(server.url)["persistence"] == "ok", "the replica")
            assert failing(server.url) == []
        wait_for(lambda: failing(server.url) == ["persistence"], "the replica to be missed")


@pytest.mark.parametrize(
    ("shown", "verdict"), [({"os": "Amazon MemoryDB", "connected_slaves": 0}, "ok"), ({}, "unknown")]
)
def test_persistence_by_what_little_a_provider_shows(server, monkeypatch, shown, verdict):
    monkeypatch.setattr(redis.Redis, "info", lambda _: {"aof_enabled": 0, **shown})

    assert verdicts(server.url)["persistence"] == verdict


@pytest.mark.parametrize(("system", "verdict"), [("Amazon MemoryDB", "ok"), ("Linux", "warning")])
def test_writes_need_not_wait_for_replicas_that_a_transaction_log_feeds(server, monkeypatch, system, verdict):
    monkeypatch.setattr(redis.Redis, "info", lambda _: {"os": system, "connected_slaves": 1})

    assert verdicts(server.url)["replication"] == verdict


def test_a_worker_with_very_many_threads_is_told_of_the_asyncio_pool(cluster):
    members = cluster_of(cluster.client).members
    for name, pool, slots in [("wide", "threads", 500), ("narrow", "threads", 32), ("looping", "asyncio", 500)]:
        members.beat(Member("worker", name, pool=pool, slots=slots), PATIENCE)

    [check] = [check for check in cluster.client.doctor() if check.name == "workers"]

    assert check.verdict == "ok"
    assert "Each slot of 'wide' is a thread. On --pool asyncio" in check.text


def test_a_queue_without_a_worker_is_a_problem_once_a_task_waits(client):
    def about_the_gpu():
        return [check.verdict for check in client.doctor() if "'gpu' of 'painter'" in check.text]

    run = client.submit("painter")
    finding(run, "no_worker")
    assert about_the_gpu() == ["problem"]
    run.cancel()
    run.result(PATIENCE)
    assert about_the_gpu() == ["warning"]
