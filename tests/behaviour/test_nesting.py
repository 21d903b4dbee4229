"""Questions and subgraphs. The cluster has one slot, so whatever held it while waiting would hang these."""

import os
from contextlib import suppress

import pytest
from pydantic import BaseModel

from tests.behaviour.sketches import alone, of_type, waves_of, wire
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import (
    END,
    Graph,
    InterruptAlreadyResolved,
    InvalidInput,
    NodeEndEvent,
    NodeInterruptEvent,
    NodeStartEvent,
    UnknownInterrupt,
    WavegraphError,
    request_human_input,
)


@pytest.fixture(scope="module")
def serving(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        coordinator = cluster.coordinator(wait=False)
        cluster.worker(__name__, concurrency=1)
        coordinator.wait_for_line("is ready")
        yield cluster


def counted(state, ctx):
    """Fails as many times as the state says under "fails"."""
    if Ledger.of(state).note(ctx.node) <= state.get("fails", {}).get(ctx.node, 0):
        raise ConnectionError("no line")
    return {ctx.node: ctx.visit}


def question(result):
    [only] = result["_interrupts"]
    return only


approval = Graph("approval").node("draft", lambda _: {"title": "Tides"}).node("beside", counted).node("after", counted)
approval.ask("approve", "Publish {title}?", key="ok", schema=bool, metadata={"team": "desk"})
wire(approval, "START > draft > approve beside > after")


def test_a_question_pauses_the_run_once_its_siblings_have_finished(driver, ledger):
    paused = driver.run(approval, {"ledger": str(ledger)})

    asked = question(paused)
    assert (paused["_status"], ledger.count("beside"), ledger.count("after")) == ("paused", 1, 0)
    assert (asked["node"], asked["question"]) == ("approve", "Publish Tides?")
    assert (asked["schema"], asked["metadata"]) == ({"type": "boolean"}, {"team": "desk"})
    assert [event.interrupt.id for event in of_type(driver.events, NodeInterruptEvent)] == [asked["id"]]

    result = driver.answer(asked["id"], True)

    assert (result["ok"], result["_status"], result["_interrupts"]) == (True, "done", [])
    assert (result["_waves"], ledger.count("beside")) == (waves_of("draft | beside approve | after"), 1)
    assert [(each.visit, each.attempt) for each in of_type(driver.events, NodeStartEvent, "approve")] == [(1, 1)] * 2


def test_an_answer_must_fit_and_is_accepted_once(driver, ledger):
    asked = question(driver.run(approval, {"ledger": str(ledger)}))["id"]

    with pytest.raises(InvalidInput, match="does not fit"):
        driver.answer(asked, "maybe")
    with pytest.raises(UnknownInterrupt, match="Did you mean"):
        driver.answer(asked[:-1], True)
    assert driver.answer(asked, False)["ok"] is False
    with pytest.raises(InterruptAlreadyResolved):
        driver.answer(asked, True)

    assert ledger.count("after") == 1


def test_an_answer_gives_no_failed_node_another_turn(driver, ledger):
    paused = driver.run(approval, {"ledger": str(ledger), "fails": {"beside": 1}})

    result = driver.answer(question(paused)["id"], True)

    assert (result["_status"], ledger.count("beside")) == ("failed", 1)


def interview(state, ctx):
    ctx.step("book", Ledger.of(state).note, "book")
    answers = [ctx.step("first", request_human_input, "Next?")]
    for _ in range(2):
        with suppress(Exception):
            answers.append(request_human_input("Next?"))
    return {"answers": answers}


async def interview_on_the_loop(state, ctx):
    await ctx.astep("book", Ledger.of(state).note, "book")
    return {"answers": [request_human_input("Next?") for _ in range(3)]}


plain_interview = alone("interview", interview)
async_interview = alone("interview_async", interview_on_the_loop)


@pytest.mark.parametrize("graph", [plain_interview, async_interview], ids=["plain", "async"])
def test_a_node_may_ask_several_times_and_none_false_and_zero_are_answers(driver, ledger, graph):
    result = driver.run(graph, {"ledger": str(ledger)})

    for answer in (None, False, 0):
        result = driver.answer(question(result)["id"], answer)

    assert (repr(result["answers"]), ledger.count("book")) == ("[None, False, 0]", 1)


panel = Graph("panel")
for name in "abc":
    wire(panel.ask(name, f"{name}?", key=name), f"START > {name}")


def test_several_nodes_ask_at_once_and_are_answered_in_any_order(driver):
    ids = {each["node"]: each["id"] for each in driver.run(panel)["_interrupts"]}

    results = [driver.answer(ids[name], name.upper()) for name in "cab"]

    assert [sorted(each["node"] for each in result["_interrupts"]) for result in results] == [["a", "b"], ["b"], []]
    assert [results[-1][name] for name in "abc"] == ["A", "B", "C"]


again = wire(Graph("again").ask("ask", "Good?", key="ok"), "START > ask")
again.router("ask", lambda state: state["ok"], {True: END, False: "ask"})


def test_each_visit_asks_anew(driver):
    first = question(driver.run(again))["id"]
    second = question(driver.answer(first, False))["id"]

    assert first != second
    assert driver.answer(second, True)["_path"] == ["ask", "ask"]


class Verdict(BaseModel):
    stars: int


rating = alone("rating", lambda _: {"stars": request_human_input("Well?", schema=Verdict).stars})
careless = alone("careless", lambda state: request_human_input("Well?", **state["options"]))


def test_a_model_as_the_schema_gives_an_instance(driver):
    assert driver.answer(question(driver.run(rating))["id"], Verdict(stars=4))["stars"] == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"type": "bool"}}, "no JSON Schema"),
        ({"schema": {"type": "boolean"}, "default": "no"}, "the default does not fit"),
        ({"metadata": {"file": "caf\udce9"}}, "not valid Unicode"),
        ({"timeout": -1}, "timeout must be"),
    ],
)
def test_a_question_that_could_not_be_answered_fails_its_node(driver, options, message):
    assert message in driver.run(careless, {"options": options})["errors"]["only"]


def test_only_a_node_can_ask():
    with pytest.raises(WavegraphError, match="only inside a node"):
        request_human_input("Anyone?")


impatient = Graph("impatient").ask("lenient", "Stop?", key="stop", timeout=0.05, default=None)
wire(
    impatient.ask("strict", "Sign?", key="signed", timeout=0.05, on_error="sorry").node("sorry"),
    "START > lenient strict",
)


def test_a_timeout_gives_the_default_or_fails_the_node(driver):
    driver.run(impatient)

    result = wait_for(lambda: (now := driver.look())["_status"] != "paused" and now)

    assert (result["stop"], "signed" in result, result["_path"][-1]) == (None, False, "sorry")
    assert result["errors"] == {"strict": "TimeoutError: nobody answered 'Sign?' within timeout=0.05"}
    for event in of_type(driver.events, NodeInterruptEvent):
        with pytest.raises(InterruptAlreadyResolved):
            driver.answer(event.interrupt.id, True)


def nested(name, innermost, depth):
    """At each depth d, "before{d}" leads to "level{d}", the next graph in."""
    for level in reversed(range(depth)):
        graph = Graph(f"{name}{level or ''}").node(f"before{level}", counted).node(f"level{level}", innermost)
        innermost = wire(graph, f"START > before{level} > level{level}")
    return innermost


core = Graph("core").node("first", counted).node("second", counted).ask("sign", "Sign?", key="signed")
deep = nested("deep", wire(core, "START > first > second > sign"), 3)


def test_finished_inner_nodes_never_repeat_after_a_failure_or_a_pause(driver, ledger):
    failed = driver.run(deep, {"ledger": str(ledger), "fails": {"second": 1}})
    assert failed["errors"]["level0"].endswith("subgraph 'core' failed at 'second': ConnectionError: no line")
    assert "first" not in failed

    asked = question(driver.retry())
    assert (asked["scope"], asked["node"]) == (["level0", "level1", "level2"], "sign")
    result = driver.answer(asked["id"], "me")

    assert (result["_status"], result["signed"], result["first"], result["before2"]) == ("done", "me", 1, 1)
    assert result["_path"] == ["before0", "level0", "level0"]
    assert [ledger.count(name) for name in ("before0", "before1", "before2", "first", "second")] == [1, 1, 1, 1, 2]
    assert [end.scope for end in of_type(driver.events, NodeEndEvent, "first")] == [["level0", "level1", "level2"]]


def test_cancelling_withdraws_an_inner_question_and_a_retry_asks_it_again(serving, ledger):
    run = serving.client.submit(deep, {"ledger": str(ledger)})
    asked = question(run.result(PATIENCE))

    run.cancel()
    wait_for(lambda: run.status() == "cancelled")
    with pytest.raises(InterruptAlreadyResolved):
        run.answer(asked["id"], "me")
    run.retry()

    assert question(run.result(PATIENCE)) == asked
    run.answer(asked["id"], "me")
    assert (run.result(PATIENCE)["signed"], ledger.count("first")) == ("me", 1)


def die_once(state):
    if Ledger.of(state).note("dies") == 1:
        os._exit(1)


fragile = nested("fragile", alone("dies", die_once), 2)


def test_finished_inner_nodes_never_repeat_after_a_workers_crash(serving, ledger):
    result = serving.client.submit(fragile, {"ledger": str(ledger)}).result(PATIENCE)

    assert (result["_status"], result["errors"]) == ("done", {})
    assert [ledger.count(name) for name in ("before0", "before1", "dies")] == [1, 1, 2]


def linger(state, ctx):
    Ledger.of(state).note("linger")
    wait_for(lambda: ctx.cancelled)


lingering = nested("lingering", alone("linger", linger), 2)


def test_cancelling_stops_an_inner_node_and_frees_its_slot(serving, ledger):
    run = serving.client.submit(lingering, {"ledger": str(ledger)})
    ledger.wait_for_call("linger")

    run.cancel()

    assert run.result(PATIENCE)["_status"] == "cancelled"
    assert serving.client.submit(panel).result(PATIENCE / 2)["_status"] == "paused"


steps = wire(Graph("steps").node("one", counted).node("two", counted), "START > one > two")
meanwhile = wire(Graph("meanwhile").ask("ask", "Well?", key="ok").node("steps", steps), "START > ask steps")


def test_a_subgraph_goes_on_beside_a_question(driver, ledger):
    assert driver.run(meanwhile, {"ledger": str(ledger)})["_status"] == "paused"
    assert ledger.count("two") == 1


reader = alone("reader", lambda state: {"double": state["n"] * 2})
siblings = wire(Graph("siblings").node("child", reader).node("bump", lambda _: {"n": 0}), "START > child bump")


def test_a_subgraph_reads_the_snapshot_and_gives_only_the_keys_that_its_nodes_set(driver):
    result = driver.run(siblings, {"n": 4})

    assert (result["double"], result["n"]) == (8, 0)


def tally(state, ctx):
    Ledger.of(state).note("keys", ctx.idempotency_key)
    return {"n": state.get("n", 0) + 1}


looped = alone("looped", alone("once", tally, max_visits=1))
looped.router("only", lambda state: state["n"] < 3, {True: "only", False: END})


def test_each_visit_of_a_subgraph_has_its_own_visits_and_keys(driver, ledger):
    result = driver.run(looped, {"ledger": str(ledger)})

    assert (result["n"], result["errors"], len(set(ledger.notes("keys")))) == (3, {}, 3)


class Count(BaseModel):
    n: int


broken = Graph("broken").node("stalls", wire(Graph("s").node("a").node("b").node("j"), "START > a; a b > j"))
broken.node("spins", wire(Graph("l", max_steps=1).node("a"), "START > a > a"))
broken.node("collides", wire(Graph("c").node("a", lambda _: {"k": 1}).node("b", lambda _: {"k": 1}), "START > a b"))
broken.node("refuses", alone("t", None, state=Count))
wire(broken, "START > stalls spins collides refuses")


def test_a_subgraph_that_does_not_end_done_fails_its_node_and_says_why(driver):
    errors = driver.run(broken)["errors"]

    assert errors["stalls"].startswith("subgraph 's' stalled: 'j' never ran: it waits for 'b'")
    assert errors["spins"] == "subgraph 'l' failed: max_steps=1 reached"
    assert errors["collides"] == "subgraph 'c' failed: 'a' and 'b' both wrote 'k'"
    assert errors["refuses"] == "subgraph 't' failed: the input of 't' does not fit Count: n: Field required"
    assert driver.retry()["errors"] == errors


persistent = alone("persistent", steps, retries=1, backoff=0)


def test_another_attempt_of_a_subgraph_goes_on_where_it_stopped(driver, ledger):
    result = driver.run(persistent, {"ledger": str(ledger), "fails": {"two": 1}})

    assert (result["errors"], ledger.count("one"), ledger.count("two")) == ({}, 1, 2)
