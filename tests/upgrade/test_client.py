"""Services are upgraded first, so today's client and commands must work with a cluster of the release."""

import json

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import PATIENCE, wait_for
from tests.upgrade import shop
from tests.upgrade.shop import GRAPHS, assert_shipped, order
from wavegraph import InterruptAlreadyResolved, InvalidInput, RunConflict

every_graph = pytest.mark.parametrize("graph", GRAPHS)


@pytest.fixture(scope="module")
def old(release, redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        coordinator = cluster.coordinator(release=release, wait=False)
        cluster.worker(shop.__name__, release=release, concurrency=2)
        coordinator.wait_for_line("is ready")
        yield cluster


def paused(run):
    assert run.result(PATIENCE)["_status"] == "paused"
    return run


def approved(run):
    [question] = paused(run).interrupts()
    run.answer(question.id, True, by="billing")
    return run.result(PATIENCE)


def kinds(run):
    return {finding.kind for finding in run.explain().findings}


@every_graph
def test_a_run_is_submitted_answered_and_read(graph, old, ledger):
    run = paused(old.client.submit(graph, order(ledger), deadline=3600, priority="high"))
    [question] = run.interrupts()
    assert question in old.client.interrupts()
    assert kinds(run) == {"question", "deadline"}
    with pytest.raises(InvalidInput):
        run.answer(question.id, "perhaps")

    result = approved(run)

    assert_shipped(result)
    assert result["ran_on"] == ["old"] * 3
    with pytest.raises(InterruptAlreadyResolved):
        run.answer(question.id, False)
    events = list(run.events())
    assert [event.seq for event in events] == list(range(1, run.summary().seq + 1))
    assert [event.status for event in events if event.type == "graph_end"] == ["paused", "done"]
    assert [wave.nodes for wave in run.history()] == result["_waves"]
    assert run.state(2)["weights"] == result["weights"]
    assert run.id in [each.id for each in old.client.runs(graph, "done")]


@every_graph
def test_a_graph_object_gets_the_version_that_the_old_workers_serve(graph, old, ledger):
    assert_shipped(approved(old.client.submit(getattr(shop, graph), order(ledger))))
    assert len(old.client.describe(graph).versions) == 1


def test_input_is_checked_against_the_schema_that_an_old_worker_published(old, ledger):
    with pytest.raises(InvalidInput, match="post"):
        old.client.submit("typed", order(ledger) | {"post": "pigeon"})


@every_graph
def test_a_submit_that_the_old_client_made_can_be_repeated(graph, old, ledger, release):
    submitted = old.command("submit", graph, "--input", json.dumps(order(ledger)), "--id", graph, release=release)
    assert submitted.returncode == 0, submitted.stderr

    with pytest.raises(RunConflict):
        old.client.submit(graph, order(ledger) | {"people": 3}, run_id=graph)
    assert_shipped(approved(old.client.submit(graph, order(ledger), run_id=graph)))


@every_graph
def test_a_run_is_cancelled_and_deleted(graph, old, ledger):
    run = paused(old.client.submit(graph, order(ledger)))

    assert run.cancel(undo=graph == GRAPHS[0])  # The release does not know of `undo`, and passes over it.

    assert run.result(PATIENCE)["_status"] == "cancelled"
    assert (run.interrupts(), kinds(run)) == ([], {"stopped"})
    run.delete()
    assert run.id not in [each.id for each in old.client.runs()]


@every_graph
def test_a_failed_run_is_retried(graph, old, ledger):
    ledger.open("outage")
    run = old.client.submit(graph, order(ledger))
    assert approved(run)["errors"] == {"share": "ConnectionError: the bank is away"}
    assert kinds(run) == {"failed"}
    (ledger.folder / "outage.open").unlink()

    run.retry()

    result = run.result(PATIENCE)
    assert (result["_status"], result["each"], result["ran_on"]) == ("done", 30, ["old"] * 3)


@every_graph
def test_a_run_is_forked(graph, old, ledger):
    run = old.client.submit(graph, order(ledger))
    assert_shipped(approved(run))

    result = run.fork(2, patch={"people": 4}).result(PATIENCE)

    assert (result["_status"], result["each"], result["ran_on"]) == ("done", 15, ["old"] * 3)


@every_graph
def test_an_exported_run_goes_on_in_this_process(graph, old, ledger, tmp_path):
    run = paused(old.client.submit(graph, order(ledger)))
    (tmp_path / "run.json").write_text(run.export())

    result = getattr(shop, graph).run(checkpoint=tmp_path / "run.json", answers={run.interrupts()[0].id: True})

    assert_shipped(result)
    assert result["ran_on"] == ["old", "new", "new"]


def test_doctor_sees_the_old_processes_and_finds_no_problem(old):
    checks = {check.name: check.verdict for check in old.client.doctor()}
    assert (checks["coordinators"], checks["workers"], checks["queues"]) == ("ok", "ok", "ok")
    assert "problem" not in checks.values()
    fleet = old.client.workers()
    assert (len(fleet.coordinators), [sorted(worker.graphs) for worker in fleet.workers]) == (1, [sorted(GRAPHS)])


def test_the_commands_submit_and_answer(old, ledger):
    submitted = old.command("submit", "typed", "--input", json.dumps(order(ledger)), "--id", "by-hand", "--wait")
    assert submitted.returncode == 3, submitted.stderr

    answered = old.command("answer", "by-hand", "yes", "--wait", "--json")

    assert answered.returncode == 0, answered.stderr
    assert_shipped(json.loads(answered.stdout))


def test_labels_and_failure_groups_work_although_the_release_knows_neither(old, ledger, release, redis_server):
    old.client.submit("plain", order(ledger))  # The label's index is then the smallest, so queries go through it.
    run = old.client.submit("plain", order(ledger), deadline=0.1, labels={"customer": 42})
    wait_for(lambda: run.status() == "failed", "the deadline")

    [group] = old.client.failures(labels={"customer": 42})
    assert (group.error, group.example) == ("deadline", run.id)

    release.run("-c", f"import wavegraph; wavegraph.Client().get({run.id!r}).delete()", **old.env)
    assert old.client.count(labels={"customer": 42}) == 0
    assert not redis_server.client.keys(f"{old.prefix}:labelled:*")
