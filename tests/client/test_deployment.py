"""The checks that `doctor` makes of a deployment, and the checklist that it mirrors."""

import ast
import re

import pytest

from tests.support.processes import ROOT
from tests.support.redis_server import RedisServer
from wavegraph import Client
from wavegraph.client import cluster_of
from wavegraph.settings import Settings, published
from wavegraph.store.members import Member
from wavegraph.web.metrics import exposition


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("deployment")) as server:
        yield server


@pytest.fixture
def client(server):
    server.client.flushall()
    server.client.config_set("maxmemory", 0)
    with Client(server.url) as client:
        yield client


def start(client, role, name, **settings):
    cluster_of(client).members.beat(Member(role, name, settings=published(Settings(**settings))), 600)


def verdicts(client):
    return {each.name: each.verdict for each in client.doctor() if each.name in ("redundancy", "maxmemory", "settings")}


def disagreements(client):
    return [each.text for each in client.doctor() if (each.name, each.verdict) == ("settings", "warning")]


def names_of_checks():
    """Those that the source gives to `Check`, or to `health._check`, which passes its own parameter `name` on."""
    sources = (path.read_text() for path in (ROOT / "orchestrator").rglob("*.py"))
    nodes = (node for source in sources if "Check(" in source for node in ast.walk(ast.parse(source)))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        position = {"Check": 0, "_check": 1}.get(ast.unparse(call.func))
        if position is not None and ast.unparse(call.args[position]) != "name":
            yield ast.literal_eval(call.args[position])


def test_the_checklist_has_each_check_once_and_no_other():
    rows = re.findall(r"^\| .+ \| `(\w+)` \| .+ \|$", (ROOT / "docs/production.md").read_text(), re.MULTILINE)

    assert sorted(rows) == sorted(set(names_of_checks()))


def test_a_deployment_is_warned_until_it_has_two_coordinators_and_a_bound_on_memory(server, client):
    start(client, "coordinator", "one")
    start(client, "worker", "worker")
    assert verdicts(client) == {"redundancy": "warning", "maxmemory": "warning", "settings": "ok"}
    assert not re.search(rb"check_failing\{.*\} 1", exposition(cluster_of(client))), "that would set off an alert"

    start(client, "coordinator", "two")
    server.client.config_set("maxmemory", "1gb")
    assert {each.verdict for each in client.doctor()} == {"ok"}


def test_a_cluster_for_development_needs_neither(client):
    start(client, "coordinator", "one", development=True)
    start(client, "worker", "worker")

    assert verdicts(client) == {"settings": "ok"}


def test_a_setting_is_compared_among_the_processes_that_use_it(client):
    start(client, "coordinator", "one", archive="postgresql://me:secret@db/runs")
    start(client, "coordinator", "two", lease_seconds=10.0)
    start(client, "worker", "worker", lease_seconds=2.5, retention_seconds=60, grace_seconds=1)
    cluster_of(client).members.beat(Member("worker", "of the first release"), 600)

    assert disagreements(client) == [
        "WAVEGRAPH_LEASE_SECONDS is 2.5 in 'worker'; at its default in 'one' and 'two'.",
        "WAVEGRAPH_ARCHIVE is at its default in 'two'; set in 'one'.",
    ]


def test_the_replicas_that_doctor_judges_by_must_be_those_of_the_cluster(client):
    start(client, "worker", "worker", wait_for_replicas=2)

    assert disagreements(client) == ["WAVEGRAPH_WAIT_FOR_REPLICAS is 2 in 'worker'; at its default in 'this process'."]


def test_real_processes_publish_their_settings(cluster):
    cluster.coordinator()
    cluster.worker("tests.embedded.graphs", pool="threads", WAVEGRAPH_MAX_VALUE_BYTES="1000000")

    [text] = [each for each in disagreements(cluster.client) if "MAX_VALUE_BYTES" in each]
    assert text.startswith("WAVEGRAPH_MAX_VALUE_BYTES is 1000000 in")
