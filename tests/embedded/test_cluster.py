import os
import socket
from urllib.parse import urlsplit

import psutil
import pytest
import redis

from tests.embedded.commands import descendants
from wavegraph import WavegraphError
from wavegraph.embedded.cluster import EmbeddedCluster


def server_alone(**options):
    return EmbeddedCluster([], workers=0, coordinators=0, **options)


def test_the_server_is_durable_on_loopback_and_behind_a_password_that_ps_does_not_show(monkeypatch):
    monkeypatch.setenv("LC_ALL", "xx_XX.not-installed")
    with server_alone() as cluster, redis.Redis.from_url(cluster.url, decode_responses=True, protocol=2) as server:
        address, process = urlsplit(cluster.url), psutil.Process(server.info()["process_id"])

        assert server.config_get("appendonly") == {"appendonly": "yes"}
        assert [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"] == ["127.0.0.1"]
        assert address.password not in " ".join(process.cmdline())
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", address.port, protocol=2, retry=None).ping()
    assert not process.is_running() and not cluster.folder.exists()


def test_the_data_moves_to_another_port_if_its_own_is_taken(tmp_path):
    with server_alone(data=tmp_path) as first, redis.Redis.from_url(first.url) as server:
        server.set("key", "kept")

    with (
        socket.create_server(("127.0.0.1", urlsplit(first.url).port)),
        server_alone(data=tmp_path) as second,
        redis.Redis.from_url(second.url) as server,
    ):
        assert second.url != first.url
        assert server.get("key") == b"kept"


def test_a_worker_that_cannot_start_is_quoted_and_nothing_is_left():
    before = set(descendants(os.getpid()))

    with (
        pytest.raises(WavegraphError, match="cannot import no_such_module"),
        EmbeddedCluster(["no_such_module"], coordinators=0, quiet=True),
    ):
        pass

    assert set(descendants(os.getpid())) <= before


def test_a_folder_that_cannot_hold_data_is_named(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(WavegraphError, match=r"cannot keep .*file"), server_alone(data=tmp_path / "file"):
        pass
