"""Real workers, and the commands that a team would type."""

import json

import pytest

from tests.support.waiting import PATIENCE, wait_for

QUICK = {"WAVEGRAPH_LEASE_SECONDS": 2, "WAVEGRAPH_MIGRATE_AFTER_SECONDS": 0.5}


@pytest.fixture
def release(tmp_path):
    def write(number, **options):
        path = tmp_path / f"release_{number}.py"
        path.write_text(f"from tests.deploys.rollout import order\ngraph = order({number}, **{options})\n")
        return path

    return write


def start(cluster, module, **env):
    """A worker of a new version. Returns it once that is the current one."""
    worker = cluster.worker(module, pool="threads", **env)
    wait_for(lambda: (info := cluster.client.describe("order")).version == info.versions[0], "its first heartbeat")
    return worker


def moves(run):
    return [event for event in run.events() if event.type == "graph_migrate"]


@pytest.mark.timeout(300)
def test_runs_that_are_paused_across_three_deploys(cluster, release):
    def deploy(module, old):
        new = start(cluster, module, **QUICK)
        versions.append(client.describe("order").version)
        old.popen.terminate()
        old.wait()
        return new

    client = cluster.client
    cluster.coordinator(wait=False, **QUICK)
    worker = cluster.worker(release(1), pool="threads", **QUICK)
    versions = [client.describe("order").version]
    patient, eager = runs = [client.submit("order", run_id=name) for name in ("patient", "eager")]
    assert [run.result(PATIENCE)["_status"] for run in runs] == ["paused", "paused"]

    worker = deploy(release(2), worker)
    wait_for(lambda: all(map(moves, runs)), "both to move")

    breaking = release(3, asker="confirm")
    check = cluster.command("migrate", "--check", breaking)
    assert check.returncode == 1 and "0 runs can move, and 2 would be stranded" in check.stderr
    assert [line.split()[0] for line in check.stdout.splitlines() if "needs 'approve'" in line] == ["eager", "patient"]
    worker = deploy(breaking, worker)
    eager.answer(eager.interrupts()[0].id, "early")
    wait_for(lambda: eager.summary().blocked, "the old worker to count as gone")
    assert cluster.command("runs").stdout.count(f"cannot move to {versions[2]}: it still needs 'approve'") == 2
    assert "It is blocked" in str(eager.explain())

    deploy(release(4), worker)
    wait_for(lambda: len(moves(patient)) == 2, "the paused run to move again")
    patient.answer(patient.interrupts()[0].id, "late")

    for run, answer in ((eager, "early"), (patient, "late")):
        result = run.result(PATIENCE)
        assert (result["_status"], result["picked"], result["ok"], result["shipped"]) == ("done", 1, answer, 4)
        assert [event.to_version for event in moves(run)] == [versions[1], versions[3]]


def test_moving_on_request_while_old_workers_still_serve(cluster, release):
    cluster.coordinator(wait=False)
    cluster.worker(release(1, pinned=True), pool="threads")
    run = cluster.client.submit("order", run_id="r")
    run.result(PATIENCE)
    start(cluster, release(2))

    refused = cluster.command("migrate")
    assert refused.returncode == 1 and "the graph is pinned" in refused.stdout
    moved = cluster.command("migrate", "r", "--pinned", "--json")

    assert moved.returncode == 0 and [each["run_id"] for each in json.loads(moved.stdout)["carried"]] == ["r"]
    assert cluster.command("migrate", "--check", release(3)).returncode == 0
    run.answer(run.interrupts()[0].id, True)
    assert run.result(PATIENCE)["shipped"] == 2
