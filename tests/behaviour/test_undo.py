"""Undoing and `on_end`, on both drivers."""

import io
import json

import pytest
from pydantic import BaseModel

from tests.behaviour.sketches import alone, of_type, wire
from tests.support.bank import Bank
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import (
    END,
    START,
    ConsoleTrace,
    Graph,
    GraphEndEvent,
    GraphError,
    GraphStartEvent,
    Node,
    NodeEndEvent,
    StateCollision,
    UndoProgressEvent,
    request_human_input,
)
from wavegraph.graph.builder import program_of
from wavegraph.plan import read_topology
from wavegraph.testing import CrashTestFailed, crash_test, run_graph


def act(state, ctx):
    """Fails as many times as the state says under "fails"."""
    ledger = Ledger.of(state)
    ledger.note("all", ctx.node)
    if ledger.note(ctx.node, ctx.idempotency_key) <= state.get("fails", {}).get(ctx.node, 0):
        raise ConnectionError(f"{ctx.node} is down")


def charge(state, ctx):
    receipt = ctx.step("pay", Bank.of(state).charge, ctx.idempotency_key, 30)
    act(state, ctx)
    return {"receipt": receipt, "log": ["charged"]}


def refund(state, ctx):
    act(state, ctx)
    Bank.of(state).void(ctx.undoing.idempotency_key)
    Ledger.of(state).note("seen", json.dumps({"state": state, **vars(ctx.undoing)}))


def notify(result, ctx):
    Ledger.of(result).note("results", json.dumps(result))
    act(result, ctx)
    return {"receipt": "forged"}


def noted(ledger, name):
    return [json.loads(note) for note in ledger.notes(name)]


def order_of(name, ship=act, undo=refund, **options):
    graph = Graph(name, reducers={"log": "append"}).node("check", act).node("reserve", act, undo=act)
    graph.node("charge", charge, undo=undo).node("ship", ship, **options).on_end(notify)
    return wire(graph, "START > check > reserve > charge > ship")


order = order_of("order")


def given(ledger, *failing, **state):
    return {"ledger": str(ledger), "fails": {name: failing.count(name) for name in failing}, **state}


def test_a_run_that_is_done_undoes_nothing_and_on_end_gets_its_result(driver, ledger):
    result = driver.run(order, given(ledger))

    assert (result["_status"], result["_undone"], Bank(ledger).charges) == ("done", [], [30])
    assert ledger.notes("all") == ["check", "reserve", "charge", "ship", "_on_end"]
    [seen] = noted(ledger, "results")
    assert seen | {"_ms": 0} == result | {"_ms": 0}


def test_a_failed_run_is_undone_latest_first_and_then_on_end_runs(driver, ledger):
    result = driver.run(order, given(ledger, "ship"))

    assert (result["_status"], result["_undone"]) == ("failed", ["charge", "reserve"])
    assert result["errors"] == {"ship": "ConnectionError: ship is down"}
    assert ledger.notes("all")[3:] == ["ship", "charge:undo", "reserve:undo", "_on_end"]
    assert (Bank(ledger).charges, Bank(ledger).refunds) == ([], [30])
    [seen], [key] = noted(ledger, "seen"), ledger.notes("charge")
    assert (seen["node"], seen["finished"], seen["idempotency_key"]) == ("charge", True, key)
    assert (seen["steps"], seen["output"]["receipt"]) == ({"pay": f"ch_{key}"}, f"ch_{key}")
    assert (seen["state"]["log"], seen["state"]["errors"]) == (["charged"], result["errors"])
    assert ledger.notes("charge:undo") != [key]
    assert noted(ledger, "results")[0]["_undone"] == ["charge", "reserve"]
    progress = [(each.status, each.done, each.left) for each in of_type(driver.events, UndoProgressEvent)]
    assert progress == [("undoing", 0, 2), ("undoing", 1, 1), ("undone", 2, 0)]
    assert [each.node for each in of_type(driver.events, NodeEndEvent)][3:] == ledger.notes("all")[4:]
    assert of_type(driver.events, GraphEndEvent) == driver.events[-1:]


def test_a_visit_that_did_not_finish_is_undone_with_its_steps(driver, ledger):
    result = driver.run(order, given(ledger, "charge"))

    [seen] = noted(ledger, "seen")
    assert (seen["finished"], seen["output"], list(seen["steps"])) == (False, None, ["pay"])
    assert (result["_undone"], Bank(ledger).refunds) == (["charge", "reserve"], [30])


def test_a_retry_of_an_undone_run_starts_before_the_earliest_undone_visit_with_new_keys(driver, ledger):
    driver.run(order, given(ledger, "ship", "ship"))
    assert driver.retry()["_undone"] == ["charge", "reserve"]
    result = driver.retry()

    assert (result["_status"], result["errors"], result["_undone"], result["log"]) == ("done", {}, [], ["charged"])
    keys = {name: len(set(ledger.notes(name))) for name in ("check", "reserve", "charge", "ship", "_on_end")}
    assert keys == {"check": 1, "reserve": 3, "charge": 3, "ship": 3, "_on_end": 3}
    assert (ledger.count("check"), Bank(ledger).charges, Bank(ledger).refunds) == (1, [30], [30, 30])


def test_an_undo_that_fails_stops_the_undoing_and_a_retry_only_finishes_that(driver, ledger):
    result = driver.run(order, given(ledger, "ship", "charge:undo"))

    assert (result["_status"], result["_undone"], ledger.count("reserve:undo")) == ("failed", [], 0)
    assert result["errors"]["_undo"] == (
        "2 visits not undone: the undo of 'charge' failed with ConnectionError: charge:undo is down"
    )

    result = driver.retry()

    assert (result["_status"], result["_undone"], list(result["errors"])) == ("failed", ["charge", "reserve"], ["ship"])
    assert (ledger.count("ship"), len(set(ledger.notes("charge:undo"))), Bank(ledger).refunds) == (1, 1, [30])
    assert driver.retry()["_status"] == "done"


def careful_refund(state, ctx):
    ctx.step("look up", Ledger.of(state).note, "lookups")
    assert request_human_input(f"Refund with {state['_token']}?")
    ctx.sleep(0.01)
    refund(state, ctx)


careful = order_of("careful", undo=Node(careful_refund, retries=1, backoff=0))


def test_an_undo_has_steps_questions_sleeps_retries_and_private_values(driver, ledger):
    paused = driver.run(careful, given(ledger, "ship", "charge:undo", _token="t"))

    [question] = paused["_interrupts"]
    assert (paused["_status"], question["node"], question["question"]) == ("paused", "charge:undo", "Refund with t?")
    if driver.is_cluster:
        result = driver.answer(question["id"], True)
    else:
        result = careful.run({"_token": "t"}, checkpoint=driver.checkpoint, answers={question["id"]: True})
    assert (result["_status"], result["_undone"]) == ("failed", ["charge", "reserve"])
    assert (ledger.count("lookups"), ledger.count("charge:undo"), ledger.count("ship")) == (1, 2, 1)


handled = order_of("handled", on_error="apologise").node("apologise", act)
stalling = wire(order_of("stalling").node("never", act).node("join", act), "ship never > join")
stalling.router("ship", lambda _: "no", {"no": END, "yes": "never"})
colliding = wire(order_of("colliding").node("twin", charge), "reserve > twin")


def test_a_failure_that_on_error_handles_undoes_nothing(driver, ledger):
    result = driver.run(handled, given(ledger, "ship"))

    assert (result["_status"], result["_undone"], Bank(ledger).charges) == ("done", [], [30])


def test_a_stalled_run_is_undone(driver, ledger):
    result = driver.run(stalling, given(ledger))

    assert (result["_status"], result["_undone"]) == ("stalled", ["charge", "reserve"])


def test_a_run_whose_outputs_collide_is_undone_and_on_end_runs(driver, ledger):
    with pytest.raises(StateCollision):
        driver.run(colliding, given(ledger))

    assert noted(ledger, "results")[0]["_undone"] == ["charge", "reserve"]


def slow_ship(state, ctx):
    try:
        Ledger.of(state).note("all", "ship")
        wait_for(lambda: ctx.cancelled, "the stop")
    finally:
        Ledger.of(state).note("all", "stopped")


slow = alone("slow", slow_ship, undo=act, timeout=0.2)


def test_an_undo_starts_only_when_the_code_of_its_visit_has_stopped(ledger):
    result = slow.run(given(ledger))

    assert (result["_undone"], ledger.notes("all")) == (["only"], ["ship", "stopped", "only:undo"])


def test_in_one_process_code_that_does_not_stop_is_awaited_for_one_lease(ledger, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_LEASE_SECONDS", "0.1")
    deaf = alone("deaf", lambda _: ledger.wait_for_call("only:undo"), undo=act, timeout=0.05)

    assert deaf.run(given(ledger))["_undone"] == ["only"]


shipping = order_of("shipping", ship=slow_ship)
shipping.node("pack", slow_ship, undo=act).edge("charge", "pack")


def test_a_cancel_stops_running_nodes_and_undoes_them(serving, ledger):
    run = serving.client.submit(shipping, given(ledger))
    wait_for(lambda: ledger.notes("all").count("ship") == 2, "both nodes to run")

    run.cancel()

    result = run.result(PATIENCE)
    assert (result["_status"], result["_undone"]) == ("cancelled", ["pack", "charge", "reserve"])
    assert noted(ledger, "results")[0]["_status"] == "cancelled"


def test_on_end_that_fails_does_not_change_the_result(driver, ledger):
    result = driver.run(order, given(ledger, "_on_end"))

    assert (result["_status"], result["errors"], result["receipt"][:3]) == ("done", {}, "ch_")


def ask_then_notify(result, ctx):
    assert request_human_input("Send it?")
    notify(result, ctx)


confirming = alone("confirming", act).on_end(ask_then_notify, retries=1, backoff=0)


def test_on_end_may_ask_and_be_retried_and_the_run_ends_after_it(driver, ledger):
    paused = driver.run(confirming, given(ledger, "only", "_on_end"))
    assert (paused["_status"], driver.look()["_status"]) == ("paused", "paused")

    result = driver.answer(paused["_interrupts"][0]["id"], True)

    assert (result["_status"], ledger.count("only")) == ("failed", 1)
    assert [each["_status"] for each in noted(ledger, "results")] == ["failed", "failed"]
    assert len(of_type(driver.events, GraphStartEvent)) == len(of_type(driver.events, GraphEndEvent))


payment = Graph("payment").node("quote", lambda state, ctx: act(state, ctx) or {"log": ["quoted"]})
wire(payment.node("charge", charge, undo=refund).node("capture", act), "START > quote > charge > capture")
checkout = wire(Graph("checkout").node("greet", act).node("payment", payment), "START > greet > payment")
nested = Graph("nested", reducers={"log": "append"}).node("checkout", checkout).node("ship", act)
wire(nested, "START > checkout > ship")


def test_a_retry_goes_back_no_further_than_the_undone_visit_inside_subgraphs(driver, ledger):
    assert driver.run(nested, given(ledger, "capture", "ship"))["_undone"] == ["checkout/payment/charge"]
    assert list(driver.retry()["errors"]) == ["ship"]
    result = driver.retry()

    assert (result["_status"], result["log"]) == ("done", ["quoted", "charged"])
    assert [ledger.count(name) for name in ("greet", "quote", "charge", "capture", "ship")] == [1, 1, 3, 3, 2]
    assert (Bank(ledger).charges, Bank(ledger).refunds) == ([30], [30, 30])


def pay(amount, state, ctx):
    return Bank.of(state).charge(ctx.idempotency_key, amount)


def pay_back(amount, state, ctx):
    assert ctx.undoing.output == f"ch_{ctx.undoing.idempotency_key}" and state["amounts"][ctx.item] == amount
    Ledger.of(state).note("all", amount)
    Bank.of(state).void(ctx.undoing.idempotency_key)


basket = Graph("basket").node("open", act, undo=act)
wire(basket.map("pay", pay, over="amounts", key="paid", undo=pay_back, concurrency=1), "START > open > pay")
shop = Graph("shop").node("ship", act)
shop.map(
    "baskets",
    basket,
    over="carts",
    item_key="amounts",
    key="out",
    undo=lambda cart, state: Ledger.of(state).note("all", sum(cart)),
)
mall = wire(Graph("mall").node("shop", wire(shop, "START > baskets > ship"), undo=act), "START > shop")


def test_each_item_of_nested_maps_in_a_subgraph_is_undone_inside_out(driver, ledger):
    result = driver.run(mall, given(ledger, "ship", carts=[[1, 2], [10, 20]]))

    assert result["_undone"] == ["shop/baskets/pay", "shop/baskets/open", "shop/baskets", "shop"]
    assert (Bank(ledger).charges, Bank(ledger).refunds) == ([], [1, 2, 10, 20])
    undos = ledger.notes("all")[3:]
    assert [each for each in undos if each in ("1", "2", "3")] == ["2", "1", "3"]
    assert [each for each in undos if each in ("10", "20", "30")] == ["20", "10", "30"]
    assert (undos.count("open:undo"), undos[-1]) == (2, "shop:undo")
    opened = of_type(driver.events, NodeEndEvent, "open:undo")
    assert sorted((each.scope, each.item_path) for each in opened) == [(["shop", "baskets"], [i]) for i in (0, 1)]

    assert (driver.retry()["_status"], Bank(ledger).charges) == ("done", [1, 2, 10, 20])


class Tab(BaseModel):
    ledger: str
    lap: int = 0


def lap(state: Tab):
    return {"lap": state.lap + 1}


def unlap(state: Tab, ctx):
    Ledger(state.ledger).note("all", f"{ctx.visit}:{state.lap}")


looping = Graph("looping", state=Tab).node("lap", lap, undo=unlap).edge(START, "lap")
looping.router("lap", lambda _: "again", {"again": "lap"})


def test_each_visit_of_a_loop_is_undone_with_the_state_that_it_left(driver, ledger):
    result = driver.run(looping, {"ledger": str(ledger)})

    assert (result["_undone"], ledger.notes("all")) == (["lap"] * 3, ["3:3", "2:2", "1:1"])
    assert (driver.retry()["lap"], ledger.count("all")) == (3, 6)


def test_each_visit_of_a_map_in_a_subgraphs_loop_is_listed():
    inner = Graph("inner").map("pay", abs, over="items", key="paid", undo=abs).edge(START, "pay")
    inner.router("pay", lambda _: "again", {"again": "pay"})

    assert alone("g", inner).run({"items": [1, 2]})["_undone"] == ["only/pay"] * 3


def test_the_console_shows_the_undoing(ledger):
    order.run(given(ledger, "ship"), plugins=[ConsoleTrace(out := io.StringIO())])

    lines = [line[3:] for line in out.getvalue().splitlines() if "undo" in line and "ms" not in line]
    assert [line for line in lines if "File" not in line] == [
        "undoing: 2 visits to go",
        "▶ charge:undo",
        "▶ reserve:undo",
        "undone: 2 of 2 visits",
    ]


@pytest.mark.parametrize("graph", [order, mall], ids=["order", "maps"])
def test_no_crash_changes_what_is_undone(graph, ledger):
    bank, stubs = Bank(ledger), {"ship" if graph is order else "shop/ship": ConnectionError}

    report = crash_test(
        graph, given(ledger, carts=[[30]]), stubs=stubs, reset=bank.reset, effects=lambda: (bank.charges, bank.refunds)
    )

    assert (bank.charges, bank.refunds) == ([], [30])
    assert {*report.repeated} >= ({"charge:undo", "_on_end"} if graph is order else {"shop/baskets/pay:undo"})


def test_crash_test_finds_an_undo_that_is_not_safe_to_repeat(ledger):
    refunds = []
    stubs = {"ship": ConnectionError, "charge:undo": lambda _: refunds.append(30)}

    with pytest.raises(CrashTestFailed, match=r"'charge:undo' again, effects\(\) was \[30, 30\]"):
        crash_test(order, given(ledger), stubs=stubs, reset=refunds.clear, effects=lambda: refunds)


def test_the_test_kit_stubs_and_answers_handlers(ledger):
    stubs = {"ship": ConnectionError, "reserve:undo": None, "_on_end": None}

    result = run_graph(careful, given(ledger, _token="t"), stubs=stubs, answers={"charge:undo": True})

    assert (result["_undone"], ledger.notes("all")[3:]) == (["charge", "reserve"], ["charge:undo"])


@pytest.mark.parametrize("graph", [order, mall], ids=["order", "maps"])
def test_a_graph_with_handlers_is_checked_and_its_drawing_reads_back(graph):
    assert graph.check() == []
    assert read_topology(graph.to_mermaid()) == program_of(graph).topology


def test_an_undo_has_the_options_of_its_node_unless_it_has_its_own():
    graph = alone("g", act, retries=2, queue="bank", max_visits=9, undo=Node(act, retries=7)).on_end(act, queue="mail")

    topology = program_of(graph).topology

    undo = topology.runnable["only:undo"]
    assert (undo.retries, undo.queue, topology.queues) == (7, "bank", {"bank", "mail"})
    assert topology.features == program_of(mall).topology.features == ("undo",)
    assert program_of(alone("g", act, undo=None)).topology.version == program_of(alone("g", act)).topology.version


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (alone("g", act, undo="refund"), "its undo: expected a function, not str"),
        (alone("g", act, undo=lambda: None), r"its undo: its function must take \(state\)"),
        (alone("g", act, undo=basket), "its undo: expected a function, not a graph"),
        (alone("g", act, undo=Node(act, on_error="only")), "its undo: there is no option 'on_error'"),
        (alone("g", act, undo=act).node("only:undo", act), "which another node has"),
        (alone("g", act).on_end(lambda: None), r"on_end: its function must take \(result\)"),
        (alone("g", act).on_end(act, retries=-1), "on_end: retries must be"),
        (alone("g", act).on_end(act).on_end(act), "on_end is declared twice"),
        (alone("g", order), "'order' has on_end, which a subgraph cannot have"),
    ],
)
def test_a_handler_that_cannot_run_is_refused(graph, problem):
    with pytest.raises(GraphError, match=problem):
        graph.run()
