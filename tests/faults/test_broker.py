"""Overrides in `broker/` that the tests of whole clusters do not cover. Each test fails if its override is removed."""

import gc
import json
import os
import signal
import sys
import time
from contextlib import closing

import pytest
from celery import Celery, Task
from celery.app.task import Context
from celery.worker import state as worker_state
from celery.worker.request import Request
from kombu import Queue
from kombu.asynchronous import Hub

from tests.support.processes import free_port
from tests.support.waiting import PATIENCE, wait_for
from wavegraph.broker.app import App
from wavegraph.broker.chords import Chords
from wavegraph.broker.consumer import Consumer, ProcessPool
from wavegraph.broker.messages import CALLBACK, NODE_TASK
from wavegraph.model.routing import Send
from wavegraph.settings import Settings
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint


@pytest.fixture
def app(cluster):
    with App(Endpoint.of(Settings.read(url=cluster.url, prefix=cluster.prefix))) as app:
        yield app


@pytest.fixture
def stranded(monkeypatch):
    """An app whose Redis is away, in a world where nobody may wait for it."""
    for module in ("time", "kombu.utils.functional"):
        monkeypatch.setattr(f"{module}.sleep", lambda _: pytest.fail("it backed off"))
    with App(Endpoint.of(Settings.read(url=f"redis://127.0.0.1:{free_port()}"))) as app:
        yield app


def test_our_app_never_becomes_the_current_or_the_default_one(app):
    from celery import _state

    before = _state.get_current_app(), _state.default_app

    app.set_current()
    app.set_default()

    assert (_state.get_current_app(), _state.default_app) == before
    assert not any(name.startswith("wavegraph") for name in Celery(set_as_current=False).tasks)


def test_a_worker_tries_to_connect_without_backing_off(stranded):
    consumer = Consumer.__new__(Consumer)
    consumer.app = stranded

    with pytest.raises(Exception, match="refused"):
        consumer.ensure_connected(stranded.connection_for_read())


def test_a_coordinator_takes_the_messages_that_are_waiting_in_order_and_up_to_its_room(app):
    for uid in "abc":
        app.send_task(CALLBACK, [1, uid], queue="coordinators")

    with closing(Chords(Database(app.endpoint))) as chords:
        assert [chords.receive(seconds, 2) for seconds in (PATIENCE, PATIENCE, 0)] == [["a", "b"], ["c"], None]


def test_a_task_means_to_celery_what_its_own_message_would(app):
    task = app.register_task(type("Node", (Task,), {"name": NODE_TASK})())
    callback = {"task": CALLBACK, "args": [1, "uid"], "kwargs": {}, "options": {}, "immutable": True}
    options = {"group_id": "chord", "group_index": 1, "chord": callback, "priority": 3, "ignore_result": True}
    app.send_task(NODE_TASK, [1, "uid", 7], task_id="uid-7", queue="queue", headers={"stamp": "1.5"}, **options)
    Chords(Database(app.endpoint)).send([Send("uid", 7, "queue", 3, "chord", 1, 2, "1.5")])

    def meaning(message):
        request = Request(message, app=app, task=task)
        context = Context(request.request_dict, **message.payload[2])
        names = "id task args kwargs group group_index chord chain callbacks errbacks retries eta ignore_result stamp"
        return request.delivery_info, [getattr(context, name) for name in names.split()]

    with app.connection_for_read() as connection:
        celerys, ours = (meaning(Queue("queue")(connection).get(no_ack=True)) for _ in range(2))
    assert ours == celerys


def test_sending_subscribes_to_no_result(app, cluster, redis_server):
    with closing(Chords(Database(app.endpoint))) as chords:
        chords.send([Send("uid", task_id, "queue", 0, "chord", task_id, 2, "1") for task_id in range(2)])

    assert redis_server.client.llen(f"{cluster.prefix}:queue:queue") == 2
    assert redis_server.client.pubsub_channels(f"{cluster.prefix}:*") == []


def test_declaring_a_queue_writes_nothing(app, cluster, redis_server):
    with app.connection_for_read() as connection:
        app.amqp.queues["queue"](connection).declare()

    assert redis_server.client.keys(f"{cluster.prefix}:*") == []


def test_the_message_of_a_running_node_is_not_put_back_when_its_connection_closes(app, cluster, redis_server):
    app.send_task(CALLBACK, queue="queue")
    with app.connection_for_read() as connection:
        assert Queue("queue")(connection).get()
    gc.collect()

    assert redis_server.client.keys(f"{cluster.prefix}:*") == []


def test_a_message_that_arrives_as_its_consumer_stops_keeps_its_place(app, cluster, redis_server, caplog):
    line = f"{cluster.prefix}:queue:queue/3"
    with app.connection_for_read() as connection:
        with connection.Consumer([Queue("queue")]), pytest.raises(TimeoutError):
            connection.drain_events(timeout=0.01)  # which leaves a BLMPOP outstanding
        for task_id in ("first", "second"):
            app.send_task(CALLBACK, queue="queue", priority=3, task_id=task_id)

    assert [json.loads(each)["headers"]["id"] for each in redis_server.client.lrange(line, 0, -1)] == [
        "second",
        "first",
    ]
    assert caplog.records == []


def test_a_worker_that_is_asked_to_stop_starts_no_message(app, cluster, redis_server, monkeypatch):
    monkeypatch.setattr("celery.worker.state.should_stop", 0)
    app.send_task(CALLBACK, queue="queue")
    started = []

    with app.connection_for_read() as connection, connection.Consumer([Queue("queue")], on_message=started.append):
        connection.drain_events(timeout=PATIENCE)

    assert started == []
    assert redis_server.client.llen(f"{cluster.prefix}:queue:queue") == 1


@pytest.fixture
def pool(app):
    """Of one child. Celery's limit of 100 deaths in a second is here one in an hour."""
    pool = ProcessPool(1, app=app, initargs=(app, "test"), threads=False, max_restarts=1, max_restart_freq=3600)
    pool.start()
    yield pool
    pool.terminate()


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_pool_with_a_task_replaces_its_children_promptly_however_fast_they_die(pool, monkeypatch):
    def will_look_soon():
        return hub.timer.queue[0].eta < time.monotonic() + 1

    with closing(Hub()) as hub:
        pool.register_with_event_loop(hub)
        monkeypatch.setattr(worker_state, "reserved_requests", {"a task"})
        pool.apply_async(abs, [1])

        for _ in range(3):
            assert will_look_soon()
            [child] = pool._pool._pool
            os.kill(child.pid, signal.SIGKILL)
            wait_for(lambda child=child: hub.fire_timers() and pool._pool._pool != [child], "its successor")

        worker_state.reserved_requests.clear()
        wait_for(lambda: hub.fire_timers() and not pool._is_check_scheduled, "it to rest")
        assert len(pool._pool._pool) == 1


WORKER_WITHOUT_TIMERS = """
import time
from kombu.asynchronous import Hub
from wavegraph import START, Graph
from wavegraph.settings import Settings
from wavegraph_workers.worker import Worker

Hub.fire_timers = lambda *args, **kwargs: 3600
naps = Graph("naps").map("nap", lambda item: time.sleep(0.05), over="items", key="out").edge(START, "nap")
Worker([naps], Settings.read(), pool="threads", concurrency=1).run()
"""


def test_a_thread_that_finishes_its_task_wakes_the_event_loop(cluster):
    """The worker has one slot, and its event loop no timer that could wake it."""
    cluster.coordinator(wait=False)
    cluster.start(sys.executable, "-c", WORKER_WITHOUT_TIMERS)
    wait_for(cluster.client.graphs, "the worker to publish its graph")

    assert cluster.client.submit("naps", {"items": [1, 2, 3]}).result(PATIENCE)["out"] == [None] * 3


def taken_in_turn(app, waiting, slots, rounds):
    """What each round trip gives a worker with free slots. Each letter is a message, and a capital is urgent."""
    with closing(Chords(Database(app.endpoint))) as chords:
        chords.send(
            [
                Send("uid", n, queue.lower(), 1 if queue.isupper() else 3, "", 0, 1, "1")
                for n, queue in enumerate(waiting)
            ]
        )
    taken = []

    def receive(message):
        taken[-1] += waiting[message.decode()[0][2]]
        message.ack()

    with app.connection_for_read() as connection:
        channel = connection.default_channel
        channel.free_slots, channel.qos.prefetch_count = lambda: slots, slots
        with connection.Consumer([Queue("a"), Queue("b")], on_message=receive):
            channel._queue_cycle.items.sort()
            for _ in range(rounds):
                taken.append("")
                connection.drain_events(timeout=PATIENCE)
    return taken


def test_a_worker_takes_a_message_for_each_free_slot_at_once(app):
    """It takes half until it has seen that the other queue is empty."""
    assert taken_in_turn(app, "b" * 11, slots=4, rounds=4) == ["bb", "bbbb", "bbbb", "b"]


def test_busy_queues_share_the_free_slots(app):
    assert taken_in_turn(app, "aaaaaabbbA", slots=4, rounds=5) == ["A", "bb", "aa", "b", "aa"]
