"""What holds once a process says that it is up, and what its nodes may do there as they would in a script."""

import os

from tests.support.waiting import PATIENCE
from wavegraph import START, Graph
from wavegraph.coordinator import service
from wavegraph.settings import Settings
from wavegraph.store.endpoint import Outage
from wavegraph.store.members import Member
from wavegraph_workers.heartbeat import Heartbeat
from wavegraph_workers.pools import Threads


def last_words(state):
    print("so far so good")
    os._exit(1)


printing = Graph("printing").node("only", last_words).edge(START, "only")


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
