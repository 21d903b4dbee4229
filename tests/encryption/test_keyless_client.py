"""A client that was not given the key of a cluster that encrypts."""

from contextlib import nullcontext

import pytest
from typer.testing import CliRunner

from tests.encryption.keys import NEW, OLD
from tests.protocol.rig import LEASE, parallel
from wavegraph import Client
from wavegraph.cli.app import app
from wavegraph.exceptions import DamagedRecord
from wavegraph.store.members import Member, Members

graph = parallel("a")

WRITES = {
    "submit": lambda client: client.submit("g", {"text": "secret"}),
    "submit in parts": lambda client: client.submit("g", {f"k{n}": f"{n:0100}" for n in range(6_000)}),
    "keyed signal": lambda client: client.signal("paid", "secret", match="key"),
    "signal to a plain run": lambda client: client.get("plain").signal("paid", "secret"),
    "schedule": lambda client: client.schedule("nightly", "g", every=86_400, input={"text": "secret"}),
    "upload": lambda client: client.put(b"secret"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path))
    return tmp_path


@pytest.fixture
def client(rig, folder):
    """The rig's own shares its `Database` with the coordinator, so it does not count as a client."""
    with Client(rig.database.url, prefix=rig.database.keys.prefix) as client:
        yield client


def beat(rig):
    Members(rig.database).beat(member := Member("coordinator"), LEASE)
    return member


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_it_is_told_the_setting_and_the_key_and_stores_nothing(rig, client, use_keys, folder, write):
    rig.start(graph, run_id="plain")
    key_id = use_keys(NEW)
    beat(rig)
    before = rig.database.contents()

    use_keys()
    with pytest.raises(DamagedRecord, match=f"key {key_id}, which is not in this process's WAVEGRAPH_ENCRYPTION_KEYS"):
        write(client)

    assert (rig.database.contents(), [*folder.iterdir()]) == (before, [])
    use_keys("none", NEW)
    write(client)


@pytest.mark.parametrize(
    ("cluster", "own", "is_refused"),
    [
        (["none", NEW], [], False),
        ([NEW], ["none", NEW], False),
        (["none", NEW], [NEW], False),
        ([NEW, OLD], [OLD, NEW], False),
        ([NEW], [NEW, OLD], False),
        ([NEW], ["none"], True),
        ([NEW], ["none", OLD], True),
    ],
    ids=["first step", "second step", "off", "rotating", "rotated", "none", "another key"],
)
def test_only_a_plain_writer_that_lacks_the_key_is_refused(rig, client, use_keys, cluster, own, is_refused):
    use_keys(*cluster)
    beat(rig)

    use_keys(*own)
    with pytest.raises(DamagedRecord) if is_refused else nullcontext():
        client.submit(graph)

    assert client.count() == (not is_refused)


def test_it_is_refused_while_the_cluster_is_stopped_and_not_once_that_runs_without_a_key(rig, client, use_keys):
    use_keys(NEW)
    Members(rig.database).leave(beat(rig))
    rig.database.time += 100 * LEASE

    use_keys()
    with pytest.raises(DamagedRecord):
        client.submit(graph)
    beat(rig)
    client.submit(graph)

    assert client.count() == 1


def test_status_only_names_the_key(rig, redis_server, use_keys):
    key_id = use_keys(NEW)
    run, _ = rig.start(graph)

    use_keys()
    done = CliRunner().invoke(app, ["status", run.id, "--url", redis_server.url, "--prefix", rig.database.keys.prefix])

    assert (done.exit_code, done.stdout) == (1, "")
    assert f"needs the encryption key {key_id}" in f"{done.stderr}{done.exception}"
    assert "No other run" not in str(run.explain())
