"""Several coordinators send at once, and none takes another's healthy tasks for lost."""

import pytest

from tests.protocol.rig import LEASE, parallel, queue_key
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer

wide = Graph("wide").map("m", abs, over="items", key="out").edge(START, "m")


@pytest.fixture(autouse=True)
def small_portions(monkeypatch):
    monkeypatch.setattr("wavegraph.coordinator.advance._SENDS_IN_A_PORTION", 50)


def overtaken(rig, then=Advancer.stop):
    """Queue two messages, of which the one that was stamped first is pushed last. Returns them in the queue's order.

    `then` is what the slow coordinator does next.
    """
    slow, quick = (rig.submit(parallel("a")) for _ in range(2))
    queued = []

    def push(sends):
        rig.enqueue(*sends)
        queued.extend(sends)

    def push_late(sends):
        rig.database.time += 0.01
        Advancer(rig.database, push).advance(quick._uid)
        rig.database.time += 0.01
        push(sends)

    coordinator = Advancer(rig.database, push_late)
    coordinator.advance(slow._uid)
    then(coordinator)
    assert float(queued[0].stamp) > float(queued[1].stamp)
    return queued


@pytest.mark.parametrize(
    "then",
    [lambda coordinator: coordinator.advance("another"), lambda coordinator: coordinator.sweep(LEASE), Advancer.stop],
    ids=["advance", "sweep", "stop"],
)
def test_a_message_that_another_coordinator_overtook_is_not_sent_again(rig, then):
    overtaken(rig, then)

    assert rig.wait(10) == []


def test_an_overtaken_message_that_is_then_lost_is_sent_again(rig):
    first, second = overtaken(rig)
    rig.redis.delete(queue_key(rig.database, first))
    holder = rig.claim(first)

    assert [send.uid for send in rig.wait(2, renewing=[holder])] == [second.uid]


def test_a_small_wave_costs_a_coordinator_one_read_and_one_commit(rig):
    run, scripts = rig.submit(parallel("a", "b")), []
    rig.database.around = lambda name, arguments, call: scripts.append(name) or call()

    first, _ = rig.advance(run)

    assert scripts == ["read", "commit"]
    assert rig.redis.get(rig.key("chord", f"celery-taskset-meta-{first.chord}.s")) == "2"


def test_a_batch_that_takes_many_seconds_to_send_is_not_sent_again(rig):
    run, sent, again = rig.submit(wide, {"items": [0] * 300}), [], []

    def send_slowly(sends):
        for send in sends:
            sent.append(rig.claim(send))  # Workers keep up, so the queue is always empty.
            rig.database.time += 0.018
            again.extend(rig.steps.sweep(100, lost_after=1).lost)

    Advancer(rig.database, send_slowly).advance(run._uid)

    assert (len(sent), again) == (300, [])
    assert "sending" not in rig.database.contents()


def test_the_rest_of_a_batch_is_sent_when_its_coordinator_dies(rig):
    run, sent = rig.submit(wide, {"items": [0] * 120}), []

    def send_and_die(sends):
        if sent:
            raise SystemExit
        sent.extend(sends)
        for send in sends:
            rig.claim(send)

    with pytest.raises(SystemExit):
        Advancer(rig.database, send_and_die).advance(run._uid)

    assert len({send.task_id for send in sent + rig.wait(2)}) == 120
    assert "sending" not in rig.database.contents()
