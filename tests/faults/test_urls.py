"""Every kind of URL reaches the store, the broker and the chords' backend alike, and no password is ever shown."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
from urllib.parse import quote

import pytest
import redis

from tests.faults.trials import Trial, assert_calm, rigged_coordinator, worker
from tests.support.cluster import Cluster
from tests.support.processes import ROOT, free_port
from tests.support.redis_server import RedisServer
from wavegraph import Client, ConfigurationError, RedisUnavailable

PASSWORD = "s3cret/@:#word"
QUOTED = quote(PASSWORD, safe="")


def assert_serves(cluster, pool):
    """Without the sweep, so that the chords must work too."""
    process = worker(cluster, pool, wait=False)
    rigged_coordinator(cluster, "no_sweep")
    process.wait_for_line("serves")
    Trial(cluster, pool).finish()
    assert_calm(process)
    assert not any("s3cret" in each.output() for each in cluster.processes)


def test_a_password_over_a_unix_socket(tmp_path):
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has about a hundred bytes
        RedisServer(tmp_path / "redis", "--requirepass", PASSWORD, "--unixsocket", f"{short}/redis.sock"),
        Cluster(f"unix://:{QUOTED}@{short}/redis.sock?db=2", tmp_path) as cluster,
    ):
        assert_serves(cluster, "threads")


def test_a_user_with_only_the_documented_rights(tmp_path):
    rule = re.search(r"^ACL SETUSER wavegraph (.*)$", (ROOT / "docs/redis.md").read_text(), re.MULTILINE)[1]
    with (
        RedisServer(tmp_path / "redis") as server,
        Cluster(f"redis://wavegraph:{QUOTED}@127.0.0.1:{server.port}/0", tmp_path) as cluster,
    ):
        rights = rule.replace("PASSWORD", PASSWORD).replace("wavegraph:", f"{cluster.prefix}:")
        server.client.execute_command("ACL", "SETUSER", "wavegraph", *rights.split())

        assert_serves(cluster, "prefork")

        assert {entry["object"] for entry in server.client.acl_log()} <= {"config|get"}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs the Debian package openssl")
def test_tls_with_a_password(tmp_path):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    url = f"rediss://:{QUOTED}@127.0.0.1:{port}/0"
    with (
        RedisServer(tmp_path / "redis", "--requirepass", PASSWORD, *tls),
        Cluster(f"{url}?ssl_ca_certs={certificate}", tmp_path) as cluster,
    ):
        assert_serves(cluster, "prefork")

        with Client(f"{url}?ssl_cert_reqs=CERT_NONE", prefix=cluster.prefix) as careless:
            assert careless.graphs()
        with Client(url) as untrusting, pytest.raises(RedisUnavailable, match="certificate verify failed"):
            untrusting.graphs()


@pytest.mark.parametrize("command", [["coordinator"], ["worker", "tests.faults.graphs"]], ids=lambda words: words[0])
def test_a_wrong_password_is_one_clear_line(tmp_path, command):
    with (
        RedisServer(tmp_path / "redis", "--requirepass", "another") as server,
        Cluster(f"redis://:{QUOTED}@127.0.0.1:{server.port}/0", tmp_path) as cluster,
    ):
        done = cluster.command(*command)

    assert done.returncode != 0
    assert done.stderr.split() == f"error: Redis at {server.url} did not accept the URL's user and password".split()


def test_a_database_that_the_server_lacks_is_named(redis_server):
    url = redis_server.url.removesuffix("/0") + "/99"

    with Client(url) as client, pytest.raises(RedisUnavailable, match="/99 has no database of that number"):
        client.graphs()


def test_the_reply_of_redis_6_to_our_scripts_is_put_in_plain_words(cluster):
    def run_a_script():
        raise redis.ResponseError("Error compiling script (new function): user_script:1: unexpected symbol near '#'")

    with pytest.raises(RedisUnavailable, match="is too old"):
        cluster.client._cluster.database.call(run_a_script)


@pytest.mark.parametrize(
    "url",
    [
        "http://:s3cret@127.0.0.1:1",
        "redis://:s3cret/word@127.0.0.1:1/0",
        "redis://:s3cret#word@127.0.0.1:1/0",
        "redis://:s3cret?word@127.0.0.1:1/0",
        "redis://127.0.0.1:12?s3cret@127.0.0.1:1/0",
        "redis://:s3cret@127.0.0.1:port/0",
        "redis://:s3cret@127.0.0.1:1/zero",
        "redis://127.0.0.1:12?s3cret=x@127.0.0.1:1/0",
        "redis://:s3cret@two..dots:1/0",
        "unix://:s3cret@/absent?port=1",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigurationError, match="malformed") as refusal:
        Client(url)

    assert "s3cret" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_client_works_in_a_child_that_was_forked_while_another_thread_used_it(cluster):
    pool: redis.ConnectionPool = cluster.client._cluster.database.redis.connection_pool
    holder = threading.Thread(target=pool._lock.acquire)
    holder.start()
    holder.join()

    if (child := os.fork()) == 0:
        threading.Timer(30, os._exit, [1]).start()
        os._exit(len(cluster.client.graphs()))
    pool._lock = threading.RLock()

    assert os.waitpid(child, 0)[1] == 0
