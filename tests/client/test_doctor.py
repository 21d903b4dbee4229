import re

import pytest
import redis

from tests.client.helpers import finding
from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Client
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
        ({"maxmemory": "1"}, "memory", "warning"),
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


def failing(url):
    """The checks that would set off the alert."""
    with Client(url) as client:
        return re.findall(r'check_failing\{check="(\w+)"\} 1', exposition(client._cluster).decode())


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


def test_a_queue_without_a_worker_is_a_problem_once_a_task_waits(client):
    def about_the_gpu():
        return [check.verdict for check in client.doctor() if "'gpu' of 'painter'" in check.text]

    run = client.submit("painter")
    finding(run, "no_worker")
    assert about_the_gpu() == ["problem"]
    run.cancel()
    run.result(PATIENCE)
    assert about_the_gpu() == ["warning"]
