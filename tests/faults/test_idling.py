"""An idle process troubles Redis seldom, and work finds it as quick as ever. The clocks here are the tests' own."""

from types import SimpleNamespace

import pytest
from celery.worker import state as worker_state

from wavegraph.coordinator import service
from wavegraph.settings import Settings
from wavegraph.store.endpoint import Outage
from wavegraph.store.members import Member, Members
from wavegraph_workers import heartbeat
from wavegraph_workers.pools import Threads


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(service, "time", clock)
    monkeypatch.setattr(heartbeat, "time", clock)
    return clock


@pytest.fixture
def beats(cluster, clock, monkeypatch):
    """The times at which a worker beats in five seconds, while `script` says what happens when."""
    monkeypatch.setattr(worker_state, "reserved_requests", set())
    monkeypatch.setattr(worker_state, "all_total_count", [0])

    def play(script, lease=10):
        times, beat, member = [], Members.beat, Member("worker", "me")
        monkeypatch.setattr(Members, "beat", lambda *args: times.append(clock.now) or beat(*args))
        worker = heartbeat.Heartbeat(cluster.client._cluster.database.endpoint, Threads(), member, [], lease, Outage())

        def wait(seconds):
            clock.now += seconds
            script.get(clock.now, int)()
            return clock.now > 5

        worker._ended.wait = wait
        worker._keep_beating()
        return times

    return play


def test_an_idle_worker_beats_every_two_seconds(beats):
    assert beats({}) == [0.5, 2.5, 4.5]


def test_it_still_beats_four_times_a_lease(beats):
    assert beats({}, lease=4) == [0.5, 1.5, 2.5, 3.5, 4.5]


def test_a_task_that_came_and_went_ends_its_rest(beats):
    assert beats({1: lambda: worker_state.all_total_count.insert(0, 1)}) == [0.5, 1, 3, 5]


def test_it_does_not_rest_while_it_has_a_task(beats):
    requests = worker_state.reserved_requests

    assert beats({1: lambda: requests.add("a task"), 2: requests.clear}) == [0.5, 1, 1.5, 2, 4]


def test_a_coordinator_sweeps_less_as_a_lull_goes_on_and_soon_after_a_message(cluster, clock, monkeypatch):
    coordinator = service.Coordinator(Settings.read(url=cluster.url, prefix=cluster.prefix))
    sweep, sweeps, message_at = service.Advancer.sweep, [], 4
    monkeypatch.setattr(service.Advancer, "sweep", lambda *args: sweeps.append(clock.now) or sweep(*args))

    def receive(seconds, most):
        has_message = clock.now < message_at <= clock.now + seconds
        clock.now = message_at if has_message else clock.now + max(seconds, 1e-9)
        coordinator._stopping = clock.now > message_at + 0.1
        return [] if has_message else None

    coordinator._serve(SimpleNamespace(receive=receive))

    assert sweeps == pytest.approx([0, 0.025, 0.075, 0.175, 0.375, 0.775, 1.575, 2.575, 3.575, 4.025, 4.075])
