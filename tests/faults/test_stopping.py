"""Stopping on purpose: cancels, timeouts, draining, and a pool that grows and shrinks."""

import os
import signal
from unittest.mock import Mock

import psutil
import pytest

from tests.faults.trials import POOLS, Trial, assert_calm, in_mid_wave, start_all, worker
from tests.support.cluster import WAVEGRAPH, Cluster
from tests.support.processes import is_gone
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import ConfigurationError
from wavegraph.cli import processes as commands
from wavegraph_workers.pools import Threads
from wavegraph_workers.task import NodeTask

FOR_EVER = 600


@pytest.fixture(scope="module")
def shared(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        processes = start_all(cluster)
        yield cluster
        assert_calm(*processes)


@pytest.fixture
def cluster(cluster):
    """No lease runs out here, so whatever starts again was handed back."""
    cluster.env["WAVEGRAPH_LEASE_SECONDS"] = FOR_EVER
    return cluster


def stopped(cluster, pool, how, action):
    trial = Trial(cluster, pool if how == "cancel" else f"timed_{pool}", b=action)
    if how == "cancel":
        trial.reach("b")
        assert trial.run.cancel()
    result = trial.run.result(PATIENCE)
    assert result["_status"] == ("cancelled" if how == "cancel" else "failed")
    assert how == "cancel" or "Timeout" in result["errors"]["b"]
    assert "b" not in result
    return trial


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_prefork_terminates_a_node_that_is_no_longer_wanted(shared, how):
    trial = stopped(shared, "prefork", how, "wait")

    wait_for(lambda: is_gone(trial.reach("b")), "the child to be terminated")
    Trial(shared, "prefork").finish()


def test_prefork_terminates_the_programs_that_the_node_started(shared):
    trial = Trial(shared, "prefork", b="spawn")
    program = trial.reach("spawned")

    trial.run.cancel()

    wait_for(lambda: is_gone(program), "the program to be terminated")


@pytest.mark.parametrize("how", ["cancel", "timeout"])
@pytest.mark.parametrize("pool", ["threads", "asyncio"])
def test_a_node_that_cannot_be_killed_is_told_that_it_is_no_longer_wanted(shared, pool, how):
    trial = stopped(shared, pool, how, "heed")

    trial.ledger.wait_for_call("heeded")
    Trial(shared, pool).finish()


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_asyncio_cancels_an_async_node_that_is_no_longer_wanted(shared, how):
    stopped(shared, "asyncio", how, "wait").ledger.wait_for_call("unwound")


def test_sigterm_lets_running_nodes_finish_and_starts_no_others(cluster):
    _, *workers = start_all(cluster, WAVEGRAPH_GRACE_SECONDS=FOR_EVER)
    trials = [in_mid_wave(cluster, pool) for pool in POOLS]

    for process in workers:
        process.signal_group(signal.SIGTERM)  # the children too, as systemd does
        process.wait_for_line("stopping")
    for trial in trials:
        trial.ledger.open("b1")

    assert [process.wait() for process in workers] == [0] * len(POOLS)
    assert [trial.ledger.count("last") for trial in trials] == [0] * len(POOLS)
    assert_calm(*workers)
    for pool in POOLS:
        worker(cluster, pool, wait=False)
    for trial in trials:
        trial.finish()


def test_what_outlasts_the_grace_period_is_handed_back_at_no_cost(cluster):
    """Three times over, which would be the end of a node that had lost its lease."""
    _, *workers = start_all(cluster, WAVEGRAPH_GRACE_SECONDS=0.1)
    trials = [in_mid_wave(cluster, pool, b="wait") for pool in POOLS]

    for start, grace, signals in [(2, 0, 1), (3, FOR_EVER, 1), (4, FOR_EVER, 2)]:
        for process in workers:
            for _ in range(signals):  # a second signal ends the grace period
                os.kill(process.pid, signal.SIGTERM)
                process.wait_for_line("stopping")
        assert [process.wait() for process in workers] == [0] * len(POOLS)
        assert_calm(*workers)
        workers = [worker(cluster, pool, wait=False, WAVEGRAPH_GRACE_SECONDS=grace) for pool in POOLS]
        for trial in trials:
            wait_for(lambda trial=trial, start=start: is_gone(trial.reach("b", start - 1)), "the old holder to end")
            trial.reach("b", start)

    for trial in trials:
        trial.finish(b=4)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_once_a_worker_hands_back_even_its_pool_children_claim_nothing():
    leases = Mock(**{"claim.return_value.result.return_value": None})
    task = NodeTask(Mock(), leases, {}, Threads())
    task("run", 1)
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.read(reading, 1)
            task("run", 2)
        finally:
            os._exit(leases.claim.call_count)

    task.close()
    os.write(writing, b".")

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    for end in (reading, writing):
        os.close(end)


@pytest.mark.parametrize("pool", ["threads", "asyncio"])
def test_a_worker_without_children_that_hands_a_node_back_ends_its_programs(cluster, pool):
    cluster.coordinator(wait=False)
    process = worker(cluster, pool, "--grace-seconds", 0)
    trial = Trial(cluster, pool, b1="spawn")
    program = trial.reach("spawned")

    process.popen.terminate()

    assert process.wait() == 0
    wait_for(lambda: is_gone(program), "the program to be terminated")
    worker(cluster, pool)
    trial.finish_anyhow()


def test_a_rolling_restart_of_everything_loses_and_repeats_nothing(cluster):
    old = start_all(cluster)
    start_all(cluster)
    trials = []

    for process in old:
        trials += [Trial(cluster, pool) for pool in POOLS * 5]
        os.kill(process.pid, signal.SIGTERM)
        trials += [Trial(cluster, pool) for pool in POOLS * 5]
        assert process.wait() == 0

    for trial in trials:
        trial.finish()
    assert_calm(*cluster.processes)


def test_autoscale_grows_the_pool_to_its_most_and_shrinks_it_to_its_fewest(cluster):
    cluster.coordinator(wait=False)
    process = cluster.start(*WAVEGRAPH, "worker", "tests.faults.graphs", "--autoscale", "3,1", AUTOSCALE_KEEPALIVE=1)
    children = psutil.Process(process.wait_for_line("serves").pid).children
    assert len(children()) == 1

    for _ in range(2):
        trial = Trial(cluster, "prefork", a="wait", b="wait", c="wait")
        assert len({trial.reach(node) for node in "abc"}) == 3
        behind = Trial(cluster, "prefork")
        next(event for event in behind.run.events() if event.type == "superstep_start")
        assert len(children()) == 3
        trial.finish()
        behind.finish()
        wait_for(lambda: len(children()) == 1, "the pool to shrink")

    assert_calm(process)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"autoscale": "2,8"}, "larger first"),
        ({"autoscale": "0,0"}, "such as 8,2"),
        ({"autoscale": "many"}, "MAX,MIN"),
        ({"autoscale": "8,2", "concurrency": 4}, "one of them"),
        ({"autoscale": "8,2", "pool": "threads"}, "needs --pool prefork"),
        ({"autoscale": "8,2", "pool": "asyncio"}, "needs --pool prefork"),
        ({"threads": 8}, "needs --pool asyncio"),
    ],
)
def test_a_size_that_does_not_fit_the_pool_is_refused(options, words):
    with pytest.raises(ConfigurationError, match=words):
        commands.worker(["tests.faults.graphs"], **options)
