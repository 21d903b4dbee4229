"""The script that stores an outcome counts it for its chord, beside workers that leave the counting to Celery."""

import json
from contextlib import closing
from itertools import product

import pytest
from celery import Celery
from celery.app.task import Context

from tests.protocol.rig import parallel
from tests.support.waiting import PATIENCE
from wavegraph.broker.chords import Chords
from wavegraph.broker.messages import CALLBACK, wake_message


def start(rig, *names, **options):
    started = rig.start(parallel(*names, **options))
    rig.redis.delete(rig.key("queue", "coordinators"))
    return started


def wakes(rig):
    """For each message to the coordinators, whether it is a callback."""
    messages = map(json.loads, rig.redis.lrange(rig.key("queue", "coordinators"), 0, -1))
    return [message["headers"].get("task") == CALLBACK for message in messages]


@pytest.fixture
def count_in_celery(rig):
    """Counts a member as the first release does."""
    with Celery(set_as_current=False, backend=rig.database.url) as app:
        app.conf.result_backend_transport_options = {"global_keyprefix": rig.key("chord", "")}

        def call_back(arguments, *_, **__):
            rig.redis.lpush(rig.key("queue", "coordinators"), wake_message(arguments[-1], task=CALLBACK))

        app.task(name=CALLBACK, shared=False, lazy=False)(call_back).apply_async = call_back

        def count(send):
            callback = {"task": CALLBACK, "args": [1, send.uid], "options": {}, "immutable": True}
            request = Context(
                id=f"{send.uid}-{send.task_id}", group=send.chord, group_index=send.position, chord=callback
            )
            app.backend.mark_as_done(request.id, None, request, store_result=False)

        yield count


@pytest.mark.parametrize("in_celery", [(False,), (True,), *product([False, True], repeat=3)], ids=str)
def test_the_last_member_sends_the_callback_whoever_counts(rig, count_in_celery, in_celery):
    _, *sends = start(rig, *"abc"[: len(in_celery)])

    for send, is_in_celery in zip(sends, in_celery, strict=True):
        assert wakes(rig) == []
        assert all(rig.redis.ttl(key) > 0 for key in rig.redis.keys(rig.key("chord", "*")))
        count_in_celery(send) if is_in_celery else rig.claim(send).succeed()

    assert wakes(rig) == [True]
    assert rig.redis.keys(rig.key("chord", "*.[jsd]")) == []


def test_a_member_whose_report_is_replayed_counts_once(rig):
    _, first, last = start(rig, "a", "b")
    rig.lose_replies()

    assert rig.perform(first) and not rig.perform(first)
    assert wakes(rig) == []

    assert rig.perform(last)
    assert wakes(rig) == [True]


def test_a_failure_that_ends_its_chord_wakes_a_coordinator_once(rig):
    _, *sends = start(rig, "a", "b", fn=lambda state: 1 / 0)

    assert all(map(rig.perform, sends))

    assert wakes(rig) == [True, False]


@pytest.mark.parametrize("damaged", ["chord:celery-taskset-meta-{}.j", "queue:coordinators"])
def test_a_member_that_cannot_be_counted_is_no_error(rig, damaged):
    run, *sends = start(rig, "a", "b")
    rig.redis.set(rig.key(damaged.format(sends[0].chord)), "of the wrong type")

    assert rig.finish(run, *sends)["_status"] == "done"


def test_a_coordinator_understands_the_callback(rig):
    run, send = start(rig, "a")

    rig.perform(send)

    with closing(Chords(rig.database)) as chords:
        assert chords.receive(PATIENCE, 10) == [run._uid]
