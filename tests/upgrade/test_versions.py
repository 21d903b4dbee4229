"""The release gives an unchanged graph other versions than today's code does. Its runs go on all the same."""

import signal
import warnings

from tests.support.waiting import wait_for
from tests.upgrade import shop
from tests.upgrade.shop import assert_shipped, order
from tests.upgrade.test_rolling import finish, pause
from wavegraph.graph.builder import program_of
from wavegraph.values.versions import legacy_version_of


def test_a_worker_takes_over_a_version_that_an_old_worker_publishes_later(cluster, release, ledger, tmp_path):
    client, canonical = cluster.client, program_of(shop.unstable).topology.version
    cluster.coordinator(release=release, wait=False)
    new = cluster.worker(shop.__name__, concurrency=2)
    new.popen.send_signal(signal.SIGSTOP)  # so that the run is submitted before this worker learns of the version
    old = cluster.worker(shop.__name__, release=release, concurrency=2)
    run = client.submit("unstable", order(ledger))
    new.popen.send_signal(signal.SIGCONT)
    version = pause(run).describe().version
    assert version != canonical
    wait_for(lambda: client.describe("unstable").version == canonical, "new runs to get the canonical version")
    old.popen.send_signal(signal.SIGTERM)
    assert old.wait() == 0
    (tmp_path / "run.json").write_text(run.export())
    answers = {run.interrupts()[0].id: True}

    assert finish(run)["ran_on"][1:] == ["new", "new"]
    assert run.describe().version == version

    with warnings.catch_warnings(action="error"):
        assert_shipped(shop.unstable.run(checkpoint=tmp_path / "run.json", answers=answers))


def test_we_can_tell_which_version_the_release_gives_a_graph(release):
    script = """from tests.upgrade import shop; from wavegraph.graph.builder import program_of
print(*(program_of(graph).topology.version for graph in (shop.plain, shop.typed)))"""
    plain, typed = (program_of(graph).topology for graph in (shop.plain, shop.typed))

    assert release.run("-c", script).split() == [plain.version, legacy_version_of(typed)]
