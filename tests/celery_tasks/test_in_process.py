"""`ctx.task` in one process and in the test kit, and what it refuses."""

import asyncio
import socket
from datetime import timedelta
from itertools import count

import pytest
from celery import chain, chord, group

from tests.celery_tasks.conftest import Shop
from tests.support.processes import free_port
from wavegraph import START, Graph, NodeWaitEvent, TaskFailed
from wavegraph.testing import CrashTestFailed, crash_test, run_graph


def calling(signature, timeout=None, **options):
    def call(state, ctx):
        return {"value": ctx.task(signature, timeout)}

    return Graph("g").node("call", call, **options).edge(START, "call")


def on_wait(act):
    return [lambda event: isinstance(event, NodeWaitEvent) and act()]


@pytest.mark.parametrize(
    ("settings", "make", "problem"),
    [
        ({"backend": None}, lambda add: add.s(1, 2), "has no result backend"),
        ({"backend": "rpc://"}, lambda add: add.s(1, 2), "rpc://"),
        ({"task_ignore_result": True}, lambda add: add.s(1, 2), "'add' ignores its result"),
        ({"task_ignore_result": True}, lambda add: add.app.signature("far"), "'far' ignores its result"),
        ({}, lambda add: add.s(1, 2).set(ignore_result=True) | add.s(3), "ignores its result"),
        ({}, lambda add: add, "takes a signature"),
        ({}, lambda add: group(add.s(1, 2), add.s(3, 4)), "no group"),
        ({}, lambda add: chord([add.s(1, 2)], add.s([])), "no chord"),
        ({}, lambda add: add.s(1, 2) | group(add.s(3), add.s(4)), "no group"),
        ({}, lambda add: chain(), "no task in it"),
        ({}, lambda add: add.s(1, 2).set(task_id="mine"), "do not freeze it or set task_id"),
        ({}, lambda add: add.s(1, 2) | Shop().add.s(3), "one Celery app"),
        ({}, lambda add: add.s(1), "missing 1 required positional argument"),
        ({}, lambda add: add.s(1, object()), "not JSON serializable"),
    ],
)
def test_a_call_that_cannot_work_is_refused(settings, make, problem):
    shop = Shop(**settings)

    assert problem in calling(make(shop.add)).run()["errors"]["call"]
    assert shop.sent == []


@pytest.mark.parametrize("setting", ["broker_url", "result_backend"])
def test_no_part_of_a_url_that_cannot_be_read_is_stored(setting):
    shop, events = Shop(), []
    shop.app.backend_cls = None
    shop.app.conf[setting] = "redis://:" + "hunter" + "2/more@localhost"

    error = calling(shop.add.s(1, 2)).run(plugins=[events.append])["errors"]["call"]

    assert "hunter2" not in str(events)
    assert f"cannot read its {setting}" in error


@pytest.mark.parametrize("timeout", [0, -1, True, "5", float("nan"), float("inf")])
def test_a_bad_timeout_is_refused(shop, timeout):
    assert "timeout must be seconds or a timedelta" in calling(shop.add.s(1, 2), timeout).run()["errors"]["call"]


def test_apps_of_one_name_are_told_apart_by_their_tasks_or_refused(shop):
    twin = Shop()
    twin.app.main = shop.app.main

    @shop.app.task(shared=False)
    def own():
        pass

    assert "several Celery apps are named" in calling(shop.add.s(1, 2)).run()["errors"]["call"]
    assert calling(own.s()).run(plugins=on_wait(lambda: shop.finish(7)))["value"] == 7


def test_a_task_may_be_known_by_its_name_alone(shop):
    graph = calling(shop.app.signature("elsewhere.add", (1, 2)), timedelta(minutes=1))

    assert graph.run(plugins=on_wait(lambda: shop.finish(3)))["value"] == 3


def test_a_resume_waits_for_the_same_task(shop, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    graph = calling(shop.add.s(1, 2))
    with pytest.raises(KeyboardInterrupt):
        graph.run(checkpoint=tmp_path / "run.json", plugins=on_wait(interrupt))
    shop.finish(3)

    assert graph.run(checkpoint=tmp_path / "run.json")["value"] == 3
    assert len(shop.sent) == 1 and shop.revoked == []


def test_the_task_is_revoked_before_a_run_that_has_timed_out_returns(shop):
    result = calling(shop.add.s(1, 2), 0.05).run()

    assert "gave no result within timeout=0.05" in result["errors"]["call"]
    assert shop.revoked == shop.sent != []


def test_an_undo_and_on_end_wait_for_tasks_too(shop):
    values = []

    def handler(state, ctx):
        values.append(ctx.task(shop.add.s(1, 2)))

    graph = Graph("g").node("charge", lambda state: 1 / 0, undo=handler).edge(START, "charge")
    graph.on_end(handler)

    assert graph.run(plugins=on_wait(lambda: shop.finish(len(shop.sent))))["_undone"] == ["charge"]
    assert values == [1, 2]


def test_a_replay_with_other_arguments_fails_the_node_and_shows_none(shop):
    starts = count(4242)
    graph = Graph("g").node("call", lambda state, ctx: ctx.task(shop.add.s(next(starts), 1))).edge(START, "call")

    error = graph.run(plugins=on_wait(lambda: shop.finish(3)))["errors"]["call"]

    assert "with the same arguments" in error and "4242," not in error and len(shop.sent) == 1


def test_a_value_with_no_json_form_fails_the_node_and_is_not_computed_again(shop):
    result = calling(shop.add.s(1, 2), retries=3).run(plugins=on_wait(lambda: shop.finish(b"bytes")))

    assert "'add' has succeeded, but its value is of type bytes" in result["errors"]["call"]
    assert len(shop.sent) == 1


def test_a_broker_that_is_away_raises_the_same_error_in_each_replay(shop):
    port, errors = free_port(), []
    shop.app.conf.update(broker_url=f"redis://127.0.0.1:{port}", broker_transport_options={"max_retries": 0})
    shop.app.conf.task_publish_retry = False

    def call(state, ctx):
        try:
            ctx.task(shop.add.s(1, 2))
        except TaskFailed as error:
            errors.append((str(error), error.task_id))
        ctx.sleep(0)

    assert Graph("g").node("call", call).edge(START, "call").run()["_status"] == "done"
    assert errors == [errors[0]] * 2
    assert "could not be sent to the broker" in errors[0][0] and str(port) not in errors[0][0]


def test_a_task_is_sent_and_awaited_while_the_backend_is_away():
    shop = Shop(f"redis://127.0.0.1:{free_port()}", result_backend_always_retry=True)

    error = calling(shop.add.s(1, 2), 0.1).run()["errors"]["call"]

    assert "gave no result within timeout=0.1; the last poll failed: ConnectionError" in error
    assert len(shop.sent) == 1


def test_a_backend_that_never_replies_does_not_outlast_the_timeout(monkeypatch):
    monkeypatch.setattr("wavegraph.nodes.celery_calls._LONGEST_CALL", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        shop = Shop(f"redis://127.0.0.1:{silent.getsockname()[1]}", redis_socket_timeout=None)

        error = calling(shop.add.s(1, 2), 0.1).run()["errors"]["call"]

    assert "gave no result within timeout=0.1; the last poll failed: TimeoutError" in error


def test_an_eager_app_runs_its_tasks_in_the_node_and_off_the_event_loop():
    shop = Shop(None, task_always_eager=True, task_eager_propagates=True)

    @shop.app.task(shared=False)
    def has_loop():
        return asyncio._get_running_loop() is not None

    async def call(state, ctx):
        with pytest.raises(TaskFailed, match="TypeError"):
            ctx.task(shop.add.s(1, "2"))
        return {"values": [ctx.task(shop.add.s(1, 2) | shop.add.s(3)), ctx.task(has_loop.s())]}

    assert Graph("g").node("call", call).edge(START, "call").run()["values"] == [6, False]
    assert shop.sent == shop.revoked == []


def test_the_kit_runs_or_stubs_tasks_with_no_broker_or_backend():
    shop = Shop(None)
    graph = calling(shop.add.s(2, 3) | shop.add.s(4))

    assert run_graph(graph)["value"] == 9
    assert run_graph(graph, tasks={shop.add: lambda a, b: a * b})["value"] == 24
    assert run_graph(graph, tasks={"add": 0})["value"] == 0
    assert run_graph(graph, tasks={"add": KeyError("a")})["errors"]["call"].endswith("'add' failed: KeyError: 'a'")
    assert "has only its name" in run_graph(calling(shop.app.signature("far")))["errors"]["call"]
    assert shop.sent == shop.revoked == []


def test_a_crash_test_finds_a_task_that_must_not_run_twice(shop):
    charges, graph = [], calling(shop.add.s(1, 2))
    options = {"tasks": {"add": lambda a, b: charges.append(a)}, "reset": charges.clear}

    with pytest.raises(CrashTestFailed, match=r"effects\(\) was \[1, 1\] instead of \[1\]"):
        crash_test(graph, effects=lambda: charges, **options)
    assert crash_test(graph, effects=lambda: set(charges), **options).differing == []
