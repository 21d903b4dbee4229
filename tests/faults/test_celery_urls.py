"""A URL from Celery's settings works, or is refused in one line that names the cause."""

import ssl
import tempfile

import pytest
import redis

from tests.faults.test_urls import PASSWORD, QUOTED, assert_serves
from tests.support.cluster import Cluster
from tests.support.processes import Process, free_port
from tests.support.redis_server import RedisServer
from wavegraph import Client, ConfigurationError, RedisUnavailable
from wavegraph.checkpoints import checkpointer_at
from wavegraph.embedded.programs import server_program
from wavegraph.store.url import read_url


class Vault(redis.CredentialProvider):
    def get_credentials(self):
        return "default", PASSWORD


class SealedVault(redis.CredentialProvider):
    def get_credentials(self):
        raise LookupError("sealed")


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """One server with a password, at a port, at a socket and behind a sentinel."""
    folder, port = tmp_path_factory.mktemp("celery-urls"), free_port()
    with (
        tempfile.TemporaryDirectory() as short,  # a socket's path has about a hundred bytes
        RedisServer(folder, "--requirepass", PASSWORD, "--unixsocket", f"{short}/redis.sock") as server,
    ):
        settings = folder / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {port}\nsentinel monitor main 127.0.0.1 {server.port} 1\n"
            f'sentinel auth-pass main "{PASSWORD}"\n'
        )
        sentinel = Process([server_program(), settings, "--sentinel"], folder / "sentinel.log", cwd=folder)
        try:
            sentinel.wait_for_line("+monitor")
            yield {
                "login": f":{QUOTED}@",
                "host": f"127.0.0.1:{server.port}",
                "socket": f"{short}/redis.sock",
                "sentinel": f"127.0.0.1:{port}",
                "dead": f"127.0.0.1:{free_port()}",
                "vault": f"{__name__}.Vault",
            }
        finally:
            sentinel.kill()


@pytest.mark.parametrize(
    "spelling",
    [
        "redis://{login}{host}/3?protocol=3&decode_responses=False&encoding=utf-16&retry_on_timeout=true",
        "redis://{login}{host}/3/?heartbeat=10&connect_timeout=4&health_check_interval=5&client_name=shop",
        "redis://{host}/3?credential_provider={vault}",
        "redis://stale:stale@{host}/3?credential_provider={vault}",
        "redis+socket://{login}{socket}?virtual_host=3",
        "socket://{login}{socket}?virtual_host=3&socket_keepalive=true",
        "sentinel://{login}{sentinel}/3?master_name=main",
        "sentinel://{login}{dead}/3;sentinel://{login}{sentinel}/3?master_name=main",
        "sentinel://{login}{dead}/3?master_name=main;sentinel://{sentinel};",
    ],
)
def test_each_spelling_reaches_the_same_database(places, spelling, request):
    url, thread = spelling.format(**places), request.node.name
    with checkpointer_at(url) as store:
        store.save(thread, '"é"', None)

    with checkpointer_at("redis://{login}{host}/3".format(**places)) as plain, Client(url) as client:
        assert plain.load(thread).text == '"é"'
        assert client.graphs() == []


def test_a_cluster_runs_on_celerys_options(places, tmp_path):
    options = "master_name=main&protocol=3&decode_responses=true&credential_provider={vault}"
    with Cluster(f"sentinel://{{dead}}/1;sentinel://{{sentinel}}/1?{options}".format(**places), tmp_path) as cluster:
        assert_serves(cluster, "prefork")


def test_a_provider_that_fails_is_an_outage(places):
    url = f"redis://{places['host']}?credential_provider={__name__}:SealedVault"

    with Client(url) as client, pytest.raises(RedisUnavailable, match=r"credential_provider raised .*sealed"):
        client.graphs()


@pytest.mark.parametrize("mode", ssl.VerifyMode)
@pytest.mark.parametrize("start", ["rediss://127.0.0.1?", "sentinel://127.0.0.1?master_name=main&"])
def test_every_spelling_of_a_certificates_check(start, mode):
    word = mode.name.removeprefix("CERT_")
    for spelling in (mode.name, f"ssl.{mode.name}", word, word.lower(), mode.value):
        options = read_url(f"{start}ssl_cert_reqs={spelling}").options

        assert (options["ssl_cert_reqs"], options["connection_class"]) == (mode, redis.SSLConnection)


def test_a_semicolon_in_a_password_separates_nothing():
    assert read_url("redis://:a;b@127.0.0.1").options["password"] == "a;b"


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://{}", "must start with one of redis://"),
        ("redis://{0};redis://{0}", "several servers"),
        ("sentinel://{0};sentinel://{0}", "master_name=MASTER"),
        ("redis+sentinel://{}", "names no master"),
        ("redis://{}?ssl_cert_reqs=CERT_NONE", "rediss://"),
        ("redis://{}?ssl=true", "rediss://"),
        ("rediss://{}?ssl_cert_reqs=s3cret", "'ssl_cert_reqs' must be required, optional or none"),
        ("rediss://{}?ssl_min_version=1", "'ssl_min_version' must be"),
        ("redis://{}?visibility_timeout=3600", "'visibility_timeout', which is not supported"),
        ("redis://{}?retry=3", "'retry', which is not supported"),
        ("redis://{}?sentinel_password=s3cret", "'sentinel_password', which is not supported"),
        ("redis+sentinel://{}/main/0?no_such_option=1", "'no_such_option', which is not supported"),
        ("redis://{}?socket_timeout=-1", "'socket_timeout' must be a positive number"),
        ("redis://{}?max_connections=many", "'max_connections' must be"),
        ("redis://{}?client_name=my+shop", "'client_name' must be"),
        ("redis://{}?credential_provider=absent.Vault", "No module named 'absent'"),
        ("redis://{}?credential_provider=builtins.dict", "not a redis.CredentialProvider"),
    ],
)
def test_a_url_that_cannot_work_is_refused_with_its_cause(url, cause):
    with pytest.raises(ConfigurationError) as refusal:
        Client(url.format(":s3cret@127.0.0.1:1"))

    assert cause in str(refusal.value)
    assert "s3cret" not in str(refusal.value)
    assert "\n" not in str(refusal.value)
