"""What holds once a process says that it is up, and what its nodes may do there as they would in a script."""

import multiprocessing
import os

import pytest

from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import START, Graph
from wavegraph.coordinator import service
from wavegraph.endpoint import Outage
from wavegraph.model.settings import Settings
from wavegraph.store.members import Member
from wavegraph_workers.heartbeat import Heartbeat
from wavegraph_workers.pools import Threads


def hang(state):
    Ledger.of(state).note("hang")
    Ledger.of(state).pass_through("never")


def share_out(state):
    with multiprocessing.get_context(state["method"]).Pool(1) as pool:
        size = pool.apply(abs, [-3])
        pool.apply_async(hang, [state])  # so that leaving the block has to terminate it
        Ledger.of(state).wait_for_call("hang")
    return {"size": size}


def last_words(state):
    print("so far so good")
    os._exit(1)


sharing = Graph("sharing").node("only", share_out).edge(START, "only")
printing = Graph("printing").node("only", last_words).edge(START, "only")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_node_on_prefork_may_use_multiprocessing(serving, ledger, method):
    result = serving.client.submit("sharing", {"method": method, "ledger": str(ledger)}).result(PATIENCE)

    assert (result["errors"], result.get("size")) == ({}, 3)


def test_what_a_node_prints_outlasts_its_process(cluster):
    cluster.coordinator(wait=False)
    worker = cluster.worker(f"{__name__}:printing", concurrency=1, PYTHONUNBUFFERED="")

    cluster.client.submit("printing").result(PATIENCE)

    assert worker.output().count("so far so good") == 3


def test_a_worker_counts_as_alive_before_its_heartbeat_thread_has_run(cluster, monkeypatch):
    monkeypatch.setattr(Heartbeat, "_keep_beating", lambda _: None)
    member = Member("worker")

    Heartbeat(cluster.client._cluster.database.endpoint, Threads(), member, [], PATIENCE, Outage()).start()

    assert [worker.id for worker in cluster.client.workers().workers] == [member.id]


def test_a_coordinator_counts_as_alive_when_it_says_that_it_is_ready(cluster, monkeypatch):
    coordinator, seen = service.Coordinator(Settings.read(url=cluster.url, prefix=cluster.prefix)), []

    def look_and_stop(*_):
        seen.extend(cluster.client.workers().coordinators)
        coordinator._stop()

    monkeypatch.setattr(service.signal, "signal", lambda *_: None)
    monkeypatch.setattr(service.logger, "info", look_and_stop)
    coordinator.run()

    assert len(seen) == 1
