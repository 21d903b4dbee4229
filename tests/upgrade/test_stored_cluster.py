"""What a cluster of the release left in Redis opens whole under today's code, and goes on to the right results."""

import json
from types import SimpleNamespace

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import PATIENCE, wait_for
from tests.tracing.collector import Collector
from tests.upgrade import graphs, keys
from tests.upgrade.cases import EXHAUSTED, FINISHED, ON_A_CLUSTER
from tests.upgrade.reader import carry_on, view
from tests.upgrade.stored_files import stored, without_additions

every_run = pytest.mark.parametrize("name", ON_A_CLUSTER)


@pytest.fixture(scope="module")
def views():
    """What the release's own client read of each run."""
    return stored("cluster-views")


@pytest.fixture(scope="module")
def untouched(redis_server, tmp_path_factory):
    """A client of the samples, with no process."""
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        keys.restore(redis_server.client, cluster.prefix, stored("cluster"))
        yield cluster.client


@pytest.fixture(scope="module")
def carried_on(redis_server, tmp_path_factory):
    """Another copy, whose runs today's processes have taken to their ends, with the default grace period."""
    settings = {"WAVEGRAPH_LEASE_SECONDS": 3, "WAVEGRAPH_RETENTION_SECONDS": 10**10}
    with Collector() as collector, Cluster(redis_server.url, tmp_path_factory.mktemp("cluster"), **settings) as cluster:
        keys.restore(redis_server.client, cluster.prefix, stored("cluster"))
        cluster.coordinator(wait=False, **collector.env)
        cluster.worker(graphs.__name__)
        yield SimpleNamespace(client=cluster.client, results=carry_on(cluster.client), collector=collector)


def test_the_samples_hold_what_these_tests_rely_on(views):
    samples = stored("cluster")
    for part in ("queue:coordinators", "queue:remote.", "limit:parked:", "limit:inside:", "limit:window:", "leases"):
        assert any(key.startswith(part) for key in samples), part
    for part in (":inbox", ":private", ":timers", ":questions", ":values"):
        assert any(key.endswith(part) for key in samples), part
    _, spans = samples["spans"]
    assert 0 < len(spans["groups"]["exporters"]["pending"]) <= len(spans["entries"])
    statuses = {each["summary"]["status"] for each in views.values()}
    assert statuses == {"running", "paused", "done", "failed", "stalled", "cancelled"}


@every_run
def test_a_run_reads_as_it_did_to_the_release(name, untouched, views):
    assert without_additions(view(untouched.get(name)), views[name]) == views[name]


def test_the_runs_and_open_questions_are_listed(untouched, views):
    assert [run.id for run in untouched.runs(limit=1000)] == list(views)
    listed = [name for name in views if name != "cancel-unseen"]  # a cancel takes its run's questions off the list
    asked = sorted((name, question["id"]) for name in listed for question in views[name]["questions"])
    assert sorted((question.run_id, question.id) for question in untouched.interrupts()) == asked


@every_run
def test_a_run_goes_on_to_its_result_and_keeps_its_past(name, carried_on, views):
    assert carried_on.results[name] == ON_A_CLUSTER[name].result

    before, after = views[name], view(carried_on.client.get(name))
    assert [event["seq"] for event in after["events"]] == list(range(1, after["summary"]["seq"] + 1))
    assert without_additions(after["events"][: len(before["events"])], before["events"]) == before["events"]
    merged = [wave for wave in before["history"] if wave["ended"]]
    assert without_additions(after["history"][: len(merged)], merged) == merged


def test_a_stored_run_can_be_forked(carried_on):
    result = carried_on.client.get("done").fork(2).result(PATIENCE)
    assert {key: result[key] for key in FINISHED} == FINISHED | {"shipped": "after"}


def test_a_fork_of_a_run_that_max_visits_stopped_keeps_the_handled_error(carried_on):
    result = carried_on.client.get("exhausted").fork(3).result(PATIENCE)
    assert {key: result[key] for key in EXHAUSTED} == EXHAUSTED


def test_the_spans_that_waited_are_exported(carried_on):
    _, stream = stored("cluster")["spans"]
    batches = [json.loads(entry["spans"].partition(" ")[2]) for entry in stream["entries"].values()]
    waiting = {span["id"] for batch in batches for span in batch}

    wait_for(lambda: waiting <= set(carried_on.collector.spans), "the stored spans")


def test_a_trace_that_was_open_is_finished(carried_on):
    collector = carried_on.collector
    root = collector.root_of("paused")
    wait_for(lambda: {"pick", "pay", "wrap", "ship"} <= set(collector.children(root)), "the spans of both releases")


def test_the_runs_are_found_by_every_filter_that_applies(untouched, views):
    def ids(**filters):
        return [run.id for run in untouched.runs(limit=1000, **filters)]

    names, middle = list(views), untouched.get("paused").summary().created
    failed = [name for name in names if views[name]["summary"]["status"] == "failed"]
    groups = {name: (group.node, group.error) for group in untouched.failures() for name in ids(failure=group)}

    assert ids(since=middle) + ids(until=middle) == names and ids(since=middle)[-1] == "paused"
    assert ids(search="-UNSEEN") == [name for name in names if "-unseen" in name]
    assert untouched.count(status="failed") == len(failed) and sorted(groups) == sorted(failed)
    assert groups == {
        "collided": ("", "StateCollision"),
        "exhausted": ("print", "max_visits"),
        "failed": ("pay/charge", "ConnectionError"),
    }
