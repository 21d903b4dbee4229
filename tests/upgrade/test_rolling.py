"""A rolling upgrade under load fails no run, and runs keep finishing at every stage of it.

The grace period for migration keeps its default of five minutes, so a run that had to wait for it fails these tests.
"""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.waiting import PATIENCE, wait_for
from tests.upgrade import shop
from tests.upgrade.shop import GRAPHS, assert_shipped, order
from wavegraph import ResultTimeout

UPGRADES = {
    "coordinators first": ["start coordinator", "stop coordinator", "start worker", "stop worker"],
    "workers first": ["start worker", "stop worker", "start coordinator", "stop coordinator"],
    "both at once": ["start coordinator", "start worker", "stop worker", "stop coordinator"],
}
"""Each step starts a process of today's code, or stops the release's."""


def result_of(run):
    try:
        return run.result(PATIENCE / 2)
    except ResultTimeout:
        raise AssertionError(f"a run is stuck:\n{run.explain()}") from None


def pause(run):
    assert result_of(run)["_status"] == "paused", str(run.explain())
    return run


def finish(run):
    [question] = run.interrupts()
    run.answer(question.id, True)
    assert_shipped(result := result_of(run))
    return result


@contextmanager
def load(client, ledger):
    """Keep a run of each graph in flight. Yields a function that returns a result of each, from runs begun after it."""
    results = {graph: [] for graph in GRAPHS}
    stopping = threading.Event()

    def keep_submitting(graph):
        while not stopping.is_set():
            results[graph].append(finish(pause(client.submit(graph, order(ledger)))))

    def next_results():
        in_flight = {graph: len(results[graph]) for graph in GRAPHS}

        def have_finished():
            for submitter in submitters:
                if submitter.done():
                    submitter.result()
            return all(len(results[graph]) > in_flight[graph] + 1 for graph in GRAPHS)

        wait_for(have_finished, "a new run of each graph to finish")
        return [results[graph][in_flight[graph] + 1] for graph in GRAPHS]

    with ThreadPoolExecutor(len(GRAPHS)) as threads:
        submitters = [threads.submit(keep_submitting, graph) for graph in GRAPHS]
        try:
            yield next_results
        finally:
            stopping.set()
    for submitter in submitters:
        submitter.result()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("steps", UPGRADES.values(), ids=UPGRADES)
def test_runs_keep_finishing_at_every_stage(steps, cluster, release, ledger):
    client = cluster.client
    start = {
        "coordinator": cluster.coordinator,
        "worker": lambda **options: cluster.worker(shop.__name__, concurrency=2, **options),
    }
    old = {"coordinator": start["coordinator"](release=release, wait=False), "worker": start["worker"](release=release)}
    workers = {"old"}

    def pause_one_of_each():
        return [pause(run) for run in [client.submit(graph, order(ledger)) for graph in GRAPHS]]

    paused_throughout, paused_a_stage_ago = pause_one_of_each(), pause_one_of_each()
    with load(client, ledger) as next_results:
        for step in steps:
            action, role = step.split()
            if action == "start":
                start[role]()
            else:
                old[role].popen.send_signal(signal.SIGTERM)
                assert old[role].wait() == 0
            workers = {"start worker": {"old", "new"}, "stop worker": {"new"}}.get(step, workers)

            for result in next_results():
                assert set(result["ran_on"]) <= workers, step
            for run in paused_a_stage_ago:
                assert finish(run)["ran_on"][-1] in workers, step
            paused_a_stage_ago = pause_one_of_each()

    for run in paused_throughout:
        assert finish(run)["ran_on"] == ["old", "new", "new"]
    for run in paused_a_stage_ago:
        assert finish(run)["ran_on"] == ["new"] * 3
    runs = client.runs(limit=1000)
    assert {run.status for run in runs} == {"done"}
    assert {ledger.count(run.id) for run in runs} == {1}
    assert [check for check in client.doctor() if check.verdict == "problem"] == []
