"""What a client sees as workers come, go and change."""

import pytest

from tests.client.helpers import finding, kinds
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import RunConflict, WavegraphWarning
from wavegraph.client.migration import migrate

SOURCE = """
from tests.client.graphs import chain, gated
shop = chain("shop", ("pick", lambda state: None), ({second!r}, gated), ("ship", lambda state: {{"by": {second!r}}}))
"""
MOVED = """
from tests.client.graphs import chain, nothing
moved = chain("moved", ("pick", nothing), ({first!r}, nothing)).ask("ship", "Ship?", key="ok").edge({first!r}, "ship")
"""


def test_versions_over_a_deploy_and_a_roll_back(cluster, tmp_path, gate, ledger):
    def deploy(second):
        (tmp_path / f"shop_{second}.py").write_text(SOURCE.format(second=second))
        worker = cluster.worker(tmp_path / f"shop_{second}.py", pool="threads")
        wait_for(lambda: client.workers().workers, "its first heartbeat")
        return worker

    def retire(worker):
        worker.popen.terminate()
        worker.wait()

    client = cluster.client
    cluster.coordinator(wait=False)
    ledger.open("go")
    old = deploy("pack")
    early = client.submit("shop", gate)
    early.result(PATIENCE)
    retire(old)

    blocked = client.submit("shop", gate)
    assert "No live worker serves 'shop'" in finding(blocked, "no_worker").text

    new = deploy("wrap")
    newest, oldest = client.describe("shop").versions
    assert client.submit("shop", gate).result(PATIENCE)["by"] == "wrap"
    assert f"version {oldest} of 'shop', and live workers serve only {newest}" in finding(blocked, "no_worker").text
    [check] = [each for each in client.doctor() if each.name == "queues"]
    assert (check.verdict, oldest in check.text) == ("problem", True)

    with pytest.raises(RunConflict, match="it still needs 'pack'"):
        early.fork(1)
    assert early.fork(0).result(PATIENCE)["by"] == "wrap"
    with pytest.warns(WavegraphWarning, match="the edge 'pick' -> 'wrap' is new"):
        early.fork(2)

    blocked.cancel()
    blocked.result(PATIENCE)
    blocked.retry()
    assert blocked.result(PATIENCE)["by"] == "wrap"

    retire(new)
    assert client.describe("shop").version == newest
    deploy("pack")
    assert client.submit("shop", gate).result(PATIENCE)["by"] == "pack"


def test_a_fork_from_before_a_move_loses_no_node_in_silence(cluster, tmp_path):
    def deploy(first):
        (tmp_path / f"moved_{first}.py").write_text(MOVED.format(first=first))
        cluster.worker(tmp_path / f"moved_{first}.py", pool="threads")

    client = cluster.client
    cluster.coordinator(wait=False)
    deploy("pack")
    run = client.submit("moved", {})
    run.result(PATIENCE)
    deploy("wrap")
    wait_for(lambda: migrate(client._cluster, "moved", (), unpin=False, timeout=PATIENCE), "the run to move")

    with pytest.raises(RunConflict, match="it still needs 'pack'"):
        run.fork(1)
    with pytest.warns(WavegraphWarning, match="the edge 'pick' -> 'wrap' is new"):
        run.fork(2)


def test_a_worker_that_has_gone_silent(cluster, gate, ledger):
    coordinator = cluster.coordinator(wait=False, WAVEGRAPH_LEASE_SECONDS=1)
    worker = cluster.worker("tests.client.graphs", pool="threads", WAVEGRAPH_LEASE_SECONDS=1)
    run = cluster.client.submit("slow", gate)
    ledger.wait_for_call("wait")

    coordinator.kill()
    worker.kill()

    wait_for(lambda: kinds(run) == ["no_coordinator", "no_worker", "lost"], "both to count as dead")
    assert "which has gone silent" in finding(run, "lost").text
