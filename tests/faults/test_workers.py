"""Workers and pool children that are killed, frozen, or only slow."""

import os
import signal

import psutil
import pytest

from tests.faults.graphs import SHORT_LEASE
from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, start_all, worker
from tests.support.cluster import Cluster
from tests.support.processes import is_gone
from tests.support.waiting import PATIENCE, wait_for


@pytest.fixture(scope="module")
def shared(redis_server, tmp_path_factory):
    """For the tests that leave its workers alive."""
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster"), WAVEGRAPH_LEASE_SECONDS=SHORT_LEASE) as cluster:
        processes = start_all(cluster)
        yield cluster
        assert_calm(*processes)


@pytest.fixture
def cluster(cluster):
    cluster.env["WAVEGRAPH_LEASE_SECONDS"] = SHORT_LEASE
    return cluster


def start_successors(cluster):
    return [worker(cluster, pool, wait=False, WAVEGRAPH_LEASE_SECONDS=30) for pool in POOLS]


def test_a_killed_child_costs_one_more_start_and_one_line_of_log(shared):
    trial = in_mid_wave(shared, "prefork")
    child = trial.reach("b")

    os.kill(child, signal.SIGKILL)

    trial.finish(b=2)
    shared.processes[1].wait_for_line(trial.run.id)
    [line] = [line for line in shared.processes[1].output().splitlines() if trial.run.id in line]
    assert line.endswith(f"process {child} died (signal 9 (SIGKILL)) while it ran 'b' of run {trial.run.id!r}")


def test_a_child_that_was_frozen_is_replaced_and_its_late_result_is_refused(shared):
    trial = in_mid_wave(shared, "prefork", b2="wait")
    child = trial.reach("b")
    os.kill(child, signal.SIGSTOP)
    trial.reach("b", 2)

    trial.ledger.open("b1")
    os.kill(child, signal.SIGCONT)
    wait_for(lambda: is_gone(child), "the old holder to give up")

    trial.finish(b=2)


def test_idle_children_that_are_frozen_or_killed_hold_up_nothing(shared):
    killed, *frozen, _ = psutil.Process(shared.processes[1].pid).children()
    killed.kill()
    for child in frozen:
        child.suspend()

    Trial(shared, "prefork").finish()

    for child in frozen:
        child.resume()


def test_a_node_that_outlasts_its_lease_or_holds_the_gil_runs_once(shared):
    others = [Trial(shared, "threads", a="outlast"), Trial(shared, "asyncio", a="outlast", b="outlast")]
    for trial in [Trial(shared, "prefork", a="outlast", b="hold the GIL"), *others]:
        trial.finish()


def assert_gave_up(trial):
    result = trial.run.result(PATIENCE)
    assert result["errors"]["b"].startswith("WorkerLost")
    assert (trial.ledger.count("b"), result["rescue"]) == (3, 1)


def test_a_node_that_always_kills_its_child_is_an_ordinary_error_after_three_starts(shared):
    assert_gave_up(Trial(shared, "prefork", b="die"))


def test_a_node_that_always_kills_its_threads_worker_is_an_ordinary_error_after_three_starts(cluster):
    cluster.coordinator(wait=False)
    workers = [worker(cluster, "threads", concurrency=1, wait=False, WAVEGRAPH_LEASE_SECONDS=1) for _ in range(4)]
    workers[0].wait_for_line(":")

    assert_gave_up(Trial(cluster, "threads", b="die"))
    assert sum(each.popen.poll() is None for each in workers) == 1


def test_only_the_unfinished_nodes_of_a_killed_worker_start_again(cluster):
    _, *doomed = start_all(cluster)
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]

    for process in doomed:
        os.kill(process.pid, signal.SIGKILL)  # the parent alone
    start_successors(cluster)

    for trial in trials:
        trial.reach("b", 2)
        wait_for(lambda trial=trial: is_gone(trial.reach("b")), "the child to die with its parent")
        trial.finish(b=2)


def test_the_late_result_of_a_worker_that_was_frozen_is_refused(cluster):
    coordinator, *frozen = start_all(cluster)
    trials = [in_mid_wave(cluster, pool, b2="wait") for pool in POOLS]
    for process in frozen:
        process.freeze()
    successors = start_successors(cluster)
    for trial in trials:
        trial.reach("b", 2)
        trial.ledger.open("b1")

    for process in frozen:
        process.thaw()
        process.wait_for_line("abandoning 'b'")

    for trial in trials:
        trial.finish(b=2)
    for process in successors:
        process.kill()
    for pool in POOLS:
        Trial(cluster, pool).finish()
    assert_calm(coordinator, *frozen)
