"""Whatever happens to its coordinator, a run ends with the same result and no node repeats."""

import signal

import pytest

from tests.faults.graphs import SHORT_LEASE
from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, rigged_coordinator, worker
from tests.support.cluster import Cluster
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import DamagedRecord
from wavegraph.broker.messages import CALLBACK


@pytest.fixture(scope="module")
def workers(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        for each in [worker(cluster, pool, wait=False) for pool in POOLS]:
            each.wait_for_line("serves")
        yield cluster


@pytest.fixture
def cluster(workers):
    """With workers, and no coordinator."""
    yield workers
    for coordinator in workers.processes[len(POOLS) :]:
        coordinator.kill()
    assert_calm(*workers.processes[: len(POOLS)])


@pytest.mark.parametrize(
    "faults", [["before_dispatch"], ["in_dispatch"], ["before_commit", "no_sweep"]], ids=lambda faults: faults[0]
)
def test_a_coordinator_is_killed(cluster, faults):
    doomed = rigged_coordinator(cluster, *faults)
    trial = Trial(cluster, "prefork")
    assert doomed.wait() == -signal.SIGKILL
    assert trial.run.status() == "running"

    cluster.coordinator(WAVEGRAPH_LEASE_SECONDS=SHORT_LEASE)

    trial.finish()


def test_a_coordinator_is_killed_in_mid_wave_and_none_is_up_for_a_while(cluster, redis_server):
    doomed = cluster.coordinator()
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]
    doomed.kill()
    for trial in trials:
        trial.ledger.open("b1")
    wait_for(lambda: not redis_server.client.exists(f"{cluster.prefix}:leases"), "the outcomes")
    trials += [Trial(cluster, pool) for pool in POOLS]
    assert {trial.run.status() for trial in trials} == {"running"}

    cluster.coordinator()

    for trial in trials:
        trial.finish()


def test_coordinators_race(cluster):
    coordinators = [cluster.coordinator(wait=False) for _ in range(3)]
    for coordinator in coordinators:
        coordinator.wait_for_line("is ready")

    for trial in [Trial(cluster, pool) for pool in POOLS * 20]:
        trial.finish()

    assert_calm(*coordinators)


@pytest.mark.parametrize(
    ("fault", "last_words"), [("before_commit", "late commit refused"), ("before_dispatch", "sent late")]
)
def test_a_coordinator_that_is_frozen_replaced_and_thawed_changes_nothing(cluster, fault, last_words):
    frozen = rigged_coordinator(cluster, fault, "SIGSTOP")
    trial = Trial(cluster, "threads")
    frozen.wait_for_line("struck")
    successor = cluster.coordinator(WAVEGRAPH_LEASE_SECONDS=SHORT_LEASE)
    trial.finish()
    before = trial.run.result(), list(trial.run.events())
    successor.kill()

    frozen.thaw()
    frozen.wait_for_line(last_words)

    Trial(cluster, "threads").finish()  # it is of use again, and its late messages have been through the queue
    trial.finish()
    assert (trial.run.result(), list(trial.run.events())) == before


def test_a_step_that_hangs_ends_one_coordinator_and_then_fails_its_own_run(cluster, monkeypatch):
    monkeypatch.setitem(cluster.env, "WAVEGRAPH_MAX_STEP_SECONDS", "1")
    first = rigged_coordinator(cluster)
    bad = cluster.client.submit("threads", run_id="hangs")
    assert first.wait() == -signal.SIGVTALRM
    assert "in poisoned_step" in first.output()

    second = rigged_coordinator(cluster)

    Trial(cluster, "threads").finish()
    with pytest.raises(DamagedRecord, match="WAVEGRAPH_MAX_STEP_SECONDS"):
        bad.result(PATIENCE)
    assert second.popen.poll() is None


def callbacks(coordinator):
    return coordinator.output().count(f"received {CALLBACK}")


@pytest.mark.parametrize("pool", POOLS)
def test_every_wave_is_a_chord_whose_callback_drives_the_run(cluster, redis_server, pool):
    redis_server.client.delete(f"{cluster.prefix}:queue:coordinators")
    coordinator = rigged_coordinator(cluster, "no_sweep")

    Trial(cluster, pool).finish()

    assert callbacks(coordinator) == 3
    assert coordinator.output().count("received a nudge") == 1  # the submit's


def test_a_chord_gets_its_callback_although_a_member_lost_its_process(cluster):
    coordinator = rigged_coordinator(cluster, "no_sweep")

    Trial(cluster, "prefork", b1="die").finish(b=2)

    assert callbacks(coordinator) >= 3
