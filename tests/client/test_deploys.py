"""What a client sees as workers come, go and change."""

import pytest

from tests.client.helpers import finding, kinds
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import RunConflict, WavegraphWarning

SOURCE = """
from tests.client.graphs import chain, gated
shop = chain("shop", ("pick", lambda state: None), ({second!r}, gated), ("ship", lambda state: {{"by": {second!r}}}))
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


def test_a_worker_that_has_gone_silent(cluster, gate, ledger):
    coordinator = cluster.coordinator(wait=False, WAVEGRAPH_LEASE_SECONDS=1)
    worker = cluster.worker("tests.client.graphs", pool="threads", WAVEGRAPH_LEASE_SECONDS=1)
    run = cluster.client.submit("slow", gate)
    ledger.wait_for_call("wait")

    coordinator.kill()
    worker.kill()

    wait_for(lambda: kinds(run) == ["no_coordinator", "no_worker", "lost"], "both to count as dead")
    assert "which has gone silent" in finding(run, "lost").text
