"""Failures, attempts, timeouts, journalled steps, and another turn, on both drivers."""

import asyncio
import sys

import pytest

from tests.behaviour.sketches import alone, of_type, waves_of, wire
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import (
    END,
    DoNotRetry,
    Graph,
    NodeErrorEvent,
    NodeStartEvent,
    RouteEvent,
    RunConflict,
    StateCollision,
    WavegraphWarning,
)


def counted(state, ctx):
    """Fails as many times as the state says under its name."""
    if Ledger.of(state).note(ctx.node, f"{ctx.visit} {ctx.attempt} {ctx.idempotency_key}") <= state.get(ctx.node, 0):
        raise ConnectionError("no line")
    return {
        f"{ctx.node}_saw": sorted(key for key in state if key.endswith("_saw")),
        f"{ctx.node}_errors": state["errors"],
    }


def counting(name, edges, **options):
    graph = Graph(name)
    for node, own in options.items():
        graph.node(node, counted, backoff=0.01, **own)
    return wire(graph, edges)


flaky = counting("flaky", "START > call > after", call={"retries": 2, "on_error": "sorry"}, after={}, sorry={})


def test_a_node_is_tried_again_under_one_idempotency_key(driver, ledger):
    result = driver.run(flaky, {"ledger": str(ledger), "call": 2})

    assert (result["_path"], result["errors"]) == (["call", "after"], {})
    visits, attempts, keys = zip(*map(str.split, ledger.notes("call")), strict=True)
    assert (visits, attempts, len(set(keys))) == (("1", "1", "1"), ("1", "2", "3"), 1)
    assert keys[0] not in ledger.notes("after")[0]


def test_after_its_last_attempt_a_node_sets_nothing_fires_nothing_and_jumps_to_its_handler(driver, ledger):
    result = driver.run(flaky, {"ledger": str(ledger), "call": 3})

    assert (result["_path"], result["_status"], result["sorry_saw"]) == (["call", "sorry"], "done", [])
    assert result["errors"] == result["sorry_errors"] == {"call": "ConnectionError: no line"}
    errors = of_type(driver.events, NodeErrorEvent)
    assert [error.retry_in is None for error in errors] == [False, False, True]
    assert 'raise ConnectionError("no line")' in errors[-1].traceback
    assert "visit.py" not in errors[-1].traceback
    assert [(route.label, route.targets) for route in of_type(driver.events, RouteEvent)] == [(None, ["sorry"])]


RAISED = {
    "listed": KeyError("k"),
    "unlisted": ValueError(),
    "final": DoNotRetry("sold out"),
    "exhausted": StopIteration(),
    "cancelled": asyncio.CancelledError(),
    "garbled": OSError("a\0b \ud800"),
}


def raising(state):
    Ledger.of(state).note("only")
    if state["raise"] == "exit":
        sys.exit(3)
    if state["raise"] == "nothing":
        return ["no", "dict"]
    raise RAISED[state["raise"]]


async def raising_on_the_loop(state):
    return raising(state)


choosy = alone("choosy", raising, retries=1, backoff=0, retry_on=(KeyError, DoNotRetry))
choosy_async = alone(
    "choosy_async", raising_on_the_loop, retries=1, backoff=0, retry_on=lambda error: "k" in error.args
)


@pytest.mark.parametrize("graph", [choosy, choosy_async], ids=["plain", "async"])
@pytest.mark.parametrize(
    ("kind", "attempts", "message"),
    [
        ("listed", 2, "KeyError: 'k'"),
        ("unlisted", 1, "ValueError"),
        ("final", 1, "DoNotRetry: sold out"),
        ("exit", 1, "SystemExit: 3"),
        ("exhausted", 1, "StopIteration"),
        ("cancelled", 1, "CancelledError"),
        ("garbled", 1, "OSError: a\0b \\ud800"),
        ("nothing", 1, "must be a dict, not list"),
    ],
    ids=lambda value: value if str(value).islower() and " " not in str(value) else "",
)
def test_whatever_is_raised_fails_the_node_and_retry_on_picks_what_is_tried_again(
    driver, ledger, graph, kind, attempts, message
):
    result = driver.run(graph, {"ledger": str(ledger), "raise": kind})

    assert message in result["errors"]["only"]
    assert (result["_status"], ledger.count("only")) == ("failed", attempts)


def fickle(state):
    if Ledger.of(state).note("router") == 1:
        raise LookupError("which way?")
    return "a_saw" in state


routed = counting("routed", "START > a > b", a={"retries": 3}, b={}, c={}).router("a", fickle, {True: "c", False: END})
routed_handled = counting("routed_handled", "START > a > b", a={"on_error": "sorry"}, b={}, sorry={})
routed_handled.router("a", fickle, {True: END})


def test_when_a_router_fails_the_keys_and_edges_stand_and_only_it_gets_another_turn(driver, ledger):
    result = driver.run(routed, {"ledger": str(ledger)})
    assert (result["_path"], result["b_saw"]) == (["a", "b"], ["a_saw"])
    assert (result["_status"], result["errors"]) == ("failed", {"a": "LookupError: which way?"})

    result = driver.retry()

    assert (result["_path"], result["errors"], ledger.count("a")) == (["a", "b", "c"], {}, 1)


def test_a_routers_failure_is_handled_like_its_nodes(driver, ledger):
    result = driver.run(routed_handled, {"ledger": str(ledger)})

    assert (result["_waves"], result["_status"]) == (waves_of("a | b sorry"), "done")


diamond = counting("diamond", "START > a b; b > b2; a b2 > end", a={}, b={}, b2={}, end={})


def test_another_turn_is_the_same_visit_on_the_current_state(driver, ledger):
    assert driver.run(diamond, {"ledger": str(ledger), "a": 1})["_status"] == "failed"

    result = driver.retry()

    assert (result["_waves"], result["errors"]) == (waves_of("a b | b2 | a | end"), {})
    assert (result["a_saw"], result["a_errors"]) == (["b2_saw", "b_saw"], {})
    first, second = ledger.notes("a")
    assert first == second
    assert ledger.count("b") == 1
    assert [event.seq for event in driver.events] == list(range(1, len(driver.events) + 1))


def test_a_run_that_is_done_just_gives_its_result_and_a_handled_failure_stands(driver, ledger):
    result = driver.run(flaky, {"ledger": str(ledger), "call": 3})

    assert driver.retry() == result
    assert (ledger.count("call"), ledger.count("sorry")) == (3, 1)


def test_retry_can_name_a_handled_failure(serving, ledger):
    run = serving.client.submit(flaky, {"ledger": str(ledger), "call": 3})
    run.result(PATIENCE)
    with pytest.raises(RunConflict, match="'sorry' did not fail"):
        run.retry(nodes=["sorry"])

    run.retry(nodes=["call"])

    result = run.result(PATIENCE)
    assert (result["_path"], result["errors"]) == (["call", "sorry", "call", "after"], {})


laps = wire(Graph("laps", max_steps=2).node("a", max_visits=5), "START > a > a")


def test_max_steps_counts_afresh_but_visits_still_count(driver):
    results = [driver.run(laps), driver.retry(), driver.retry(), driver.retry()]

    assert [(len(result["_path"]), result["errors"]) for result in results] == [
        (2, {"_graph": "max_steps=2 reached"}),
        (4, {"_graph": "max_steps=2 reached"}),
        (5, {"a": "max_visits=5 reached"}),
        (5, {"a": "max_visits=5 reached"}),
    ]


def clashing(state, ctx):
    return {"k" if Ledger.of(state).note(ctx.node) == 1 else ctx.node: 1}


clash = wire(Graph("clash").node("a", clashing).node("b", clashing).node("c", counted), "START > a b c")


def test_after_a_collision_nothing_is_merged_and_only_the_colliding_nodes_run_again(driver, ledger):
    with pytest.raises(StateCollision):
        driver.run(clash, {"ledger": str(ledger)})
    assert driver.events[-1].state == {"ledger": str(ledger)}

    result = driver.retry()

    assert (result["a"], result["b"], result["c_saw"], "k" in result, result["errors"]) == (1, 1, [], False, {})
    assert [ledger.count(name) for name in "abc"] == [2, 2, 1]


def pay(ledger, name, fails):
    if ledger.note(name) <= fails:
        raise ConnectionError(name)
    return (name, ledger.count(name))


def checkout(state, ctx):
    ledger = Ledger.of(state)
    ledger.note("key", ctx.idempotency_key)
    return {"paid": [ctx.step("charge", pay, ledger, "charge", 0), ctx.step("mail", pay, ledger, "mail", fails=2)]}


async def checkout_on_the_loop(state, ctx):
    async def charge():
        return pay(ledger, "charge", 0)

    ledger = Ledger.of(state)
    return {"paid": [await ctx.astep("charge", charge), await ctx.astep("mail", pay, ledger, "mail", fails=2)]}


shop = alone("shop", checkout, retries=1, backoff=0)
shop_async = alone("shop_async", checkout_on_the_loop, retries=1, backoff=0)
shop_twice = alone("shop_twice", checkout, retries=2, backoff=0).router(
    "only", lambda _, ctx: ctx.visit, {1: "only", 2: END}
)


@pytest.mark.parametrize("graph", [shop, shop_async], ids=["plain", "async"])
def test_a_step_is_journalled_through_attempts_and_turns_unless_it_raises(driver, ledger, graph):
    assert driver.run(graph, {"ledger": str(ledger)})["errors"] == {"only": "ConnectionError: mail"}

    assert driver.retry()["paid"] == [["charge", 1], ["mail", 3]]


def test_a_new_visit_has_a_new_journal_and_key(driver, ledger):
    assert driver.run(shop_twice, {"ledger": str(ledger)})["paid"] == [["charge", 2], ["mail", 4]]
    assert len(set(ledger.notes("key"))) == 2


def test_a_fresh_retry_has_a_new_journal_and_key(serving, ledger):
    run = serving.client.submit(shop, {"ledger": str(ledger)})
    run.result(PATIENCE)

    run.retry(fresh=True)

    assert run.result(PATIENCE)["paid"] == [["charge", 2], ["mail", 3]]
    assert len(set(ledger.notes("key"))) == 2


def needs_token(state, ctx):
    counted(state, ctx)
    return {"length": len(state["_token"])}


guarded = alone("guarded", needs_token)


def test_a_retry_needs_the_private_keys_again_and_warns_by_name(driver, ledger):
    driver.run(guarded, {"ledger": str(ledger), "only": 1, "_token": "first"})

    with pytest.warns(WavegraphWarning, match="'_token'"):
        assert driver.retry()["errors"] == {"only": "KeyError: '_token'"}

    assert driver.retry(private={"_token": "another"})["length"] == 7


def dawdle(state, ctx):
    """Never ends by itself until the test says so."""
    wait_for(lambda: ctx.cancelled or Ledger.of(state).is_open("hurry"))
    return {"late": ctx.cancelled}


async def dawdle_on_the_loop(state):
    await asyncio.Event().wait()


slow = alone("slow", dawdle, timeout=0.1, retries=1, backoff=0, on_error="sorry").node("sorry")
slow_async = alone("slow_async", dawdle_on_the_loop, timeout=0.1, retries=1, backoff=0, on_error="sorry").node("sorry")
endless = wire(Graph("endless").node("first", counted).node("only", dawdle), "START > first > only")


@pytest.mark.parametrize("graph", [slow, slow_async], ids=["plain", "async"])
def test_a_timeout_ends_each_attempt_and_is_an_ordinary_failure(driver, ledger, graph):
    result = driver.run(graph, {"ledger": str(ledger)})
    ledger.open("hurry")

    assert result["errors"] == {"only": "TimeoutError: still running after timeout=0.1"}
    assert (result["_path"], "late" in result) == (["only", "sorry"], False)
    assert [event.attempt for event in of_type(driver.events, NodeStartEvent, "only")] == [1, 2]


def test_a_deadline_fails_the_run(driver, ledger):
    result = driver.run(endless, {"ledger": str(ledger)}, deadline=0.2)
    ledger.open("hurry")

    assert (result["_status"], result["errors"]) == ("failed", {"_graph": "deadline=0.2 reached"})


def test_a_cancelled_run_can_be_retried_from_where_it_stopped(serving, ledger):
    run = serving.client.submit(endless, {"ledger": str(ledger)})
    next(event for event in run.events() if isinstance(event, NodeStartEvent) and event.node == "only")

    run.cancel()
    assert run.result(PATIENCE)["_status"] == "cancelled"
    ledger.open("hurry")
    run.retry()

    result = run.result(PATIENCE)
    assert (result["_status"], result["late"], ledger.count("first")) == ("done", False, 1)
