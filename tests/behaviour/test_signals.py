"""`ctx.receive` and `run.signal`, in one process and on a cluster."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from pydantic import BaseModel, field_validator
from pydantic_ai import Agent, RunContext

from tests.agents.scripts import call, scripted
from tests.behaviour.sketches import of_type
from tests.support.waiting import wait_for
from wavegraph import (
    START,
    Graph,
    InvalidInput,
    RunConflict,
    Runner,
    Signal,
    SignalEvent,
    SignalSetAsideEvent,
    WavegraphWarning,
    request_human_input,
)
from wavegraph.agents import Loop
from wavegraph.checkpoints import MemoryCheckpointer


def one(name, fn, **options):
    return Graph(name).node("wait", fn, **options).edge(START, "wait")


def collect(state, ctx):
    ctx.receive("go")
    signals = [ctx.receive("a", "b") for _ in range(state["count"])]
    return {"got": [[each.name, each.value, each.id] for each in signals]}


class Payment(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def _is_even(cls, cents):
        if 100 // cents and cents % 2:
            raise ValueError("odd")
        return cents


def pay(state, ctx):
    ctx.receive("go")
    return {"cents": ctx.receive("paid", schema=Payment, timeout=timedelta(days=1)).value.cents}


def give_up(state, ctx):
    first = ctx.receive("paid", timeout=0.05)
    ctx.receive("go")
    return {"first": first, "then": ctx.receive("paid", timeout=0).value, "last": ctx.receive("paid", timeout=0)}


def ask_first(state, ctx):
    request_human_input("Ready?")
    return {"got": ctx.receive("paid").value}


def flaky(state, ctx):
    first = ctx.receive("n")
    ctx.receive("go")
    if "_mended" not in state:
        raise RuntimeError("not yet")
    return {"got": [first.value, ctx.receive("n").value]}


def ship(state):
    if "_mended" not in state:
        raise RuntimeError("no van")


def refund(state, ctx):
    ctx.receive("refunded")


async def by_key(key, ctx):
    return ctx.receive("paid", match=key).value


agent = Agent(scripted("model", [call("await_payment")], lambda _, messages: messages[-1].parts[0].content))


@agent.tool
def await_payment(tool: RunContext):
    return tool.deps.receive("paid").value


collector, payer, impatient = one("collector", collect), one("payer", pay), one("impatient", give_up)
asker, failing = one("asker", ask_first), one("failing", flaky)
keyed = Graph("keyed").map("each", by_key, over="keys", key="got").edge(START, "each")
crowd = Graph("crowd").map("each", lambda _, ctx: ctx.receive("n").value, over="items", key="got")
crowd.node("inner", one("inner", lambda state, ctx: {"inner": ctx.receive("n").value})).edge(START, "each", "inner")
order = one("order", lambda state, ctx: {"paid": ctx.receive("paid").value}, undo=refund)
order.node("ship", ship).edge("wait", "ship")
clerk = one("clerk", Loop(agent).as_node("{ledger}", key="said", deps=lambda state, ctx: ctx))


def test_signals_arrive_in_order_whether_they_come_before_or_during_the_wait(driver):
    paused = driver.run(collector, {"count": 5})
    where = {"node": "wait", "scope": [], "item": None}
    assert (paused["_status"], paused["_interrupts"]) == ("paused", [])
    assert paused["_receiving"] == [{"names": ["go"], "match": None, "schema": None, "expires": None, **where}]

    for signal in [("b", None), ("a", 0, "evt"), ("a", "again", "evt"), ("b", False, "evt"), ("go",), ("a", "x" * 99)]:
        assert driver.signal(*signal)["_status"] == "paused"
    result = driver.signal("b", [1])

    assert repr(result["got"]) == repr(
        [["b", None, None], ["a", 0, "evt"], ["b", False, "evt"], ["a", "x" * 99, None], ["b", [1], None]]
    )
    assert [event.name for event in of_type(driver.events, SignalEvent)] == ["b", "a", "b", "go", "a", "b"]
    assert "_receiving" not in result


def test_an_ended_run_refuses_a_new_signal_and_drops_a_repeat(driver):
    driver.run(collector, {"count": 0})
    driver.signal("go", id="evt")

    assert driver.signal("go", id="evt")["_status"] == "done"
    with pytest.raises(RunConflict, match=r"has ended \(done\)"):
        driver.signal("go", id="other")


def test_each_signal_reaches_one_of_the_receivers_in_maps_and_subgraphs(driver):
    result = driver.run(crowd, {"items": [0, 1, 2]})
    places = [(each["scope"], each["item"]) for each in result["_receiving"]]

    for number in range(4):
        assert len(result["_receiving"]) == 4 - number
        result = driver.signal("n", number)

    assert [result["inner"] if scope else result["got"][item] for scope, item in places] == [0, 1, 2, 3]


def test_a_key_chooses_the_receiver_and_a_signal_to_the_run_needs_none(driver):
    keys = [uuid4().hex, uuid4().int, uuid4().hex]
    driver.run(keyed, {"keys": keys})

    driver.signal("paid", "third", match=keys[2])
    [left] = driver.signal("paid", "second", match=str(keys[1]))["_receiving"]

    assert (left["match"], left["item"]) == (keys[0], 0)
    assert driver.signal("paid", "first")["got"] == ["first", "second", "third"]


def test_a_misfit_is_refused_if_its_receiver_waits_and_is_otherwise_set_aside(driver):
    driver.run(payer)
    driver.signal("paid", {"cents": "early" * 20}, id="evt")
    [before] = driver.signal("go")["_receiving"]

    with pytest.raises(InvalidInput, match="the signal 'paid' does not fit its schema: cents"):
        driver.signal("paid", {"cents": []})
    driver.signal("paid", {"cents": 0})
    assert driver.signal("paid", {"cents": 3})["_receiving"] == [before]
    assert driver.signal("paid", {"cents": 4})["cents"] == 4

    early, zero, odd = of_type(driver.events, SignalSetAsideEvent)
    assert (early.name, early.signal_id, early.value) == ("paid", "evt", {"cents": "early" * 20})
    assert "ZeroDivisionError" in zero.problem and "odd" in odd.problem


def test_a_signal_that_misses_a_timeout_goes_to_the_next_receive(driver):
    driver.run(impatient)
    wait_for(lambda: driver.look()["_receiving"][0]["names"] == ["go"], "the timeout")

    driver.signal("paid", 7)
    result = driver.signal("go")

    assert (result["first"], result["then"], result["last"]) == (None, 7, None)


def test_a_signal_answers_no_question_and_leaves_the_run_paused(driver):
    [question] = driver.run(asker)["_interrupts"]

    assert driver.signal("paid", 7)["_interrupts"] == [question]
    assert driver.answer(question["id"], True)["got"] == 7


def test_a_retry_keeps_the_signals_that_were_received_and_those_that_were_not(driver):
    driver.run(failing)
    driver.signal("n", 1)
    driver.signal("n", 2)
    assert driver.signal("go")["_status"] == "failed"

    with pytest.raises(RunConflict, match="Retry it first"):
        driver.signal("n", 3)
    assert driver.retry({"_mended": True})["got"] == [1, 2]


@pytest.mark.filterwarnings("ignore:the run had the private")
def test_an_undo_receives_and_the_retry_of_an_undone_run_waits_for_new_signals(driver):
    driver.run(order)
    assert driver.signal("paid", 1)["_receiving"][0]["names"] == ["refunded"]
    assert driver.signal("refunded")["_undone"] == ["wait"]

    assert driver.retry({"_mended": True})["_receiving"][0]["names"] == ["paid"]
    assert driver.signal("paid", 2)["paid"] == 2


def test_a_tool_of_an_agent_receives(driver, ledger):
    assert driver.run(clerk, {"ledger": str(ledger)})["_status"] == "paused"

    assert driver.signal("paid", "in full")["said"] == "in full"


def test_in_one_process_a_timeout_that_has_passed_comes_before_the_signal(tmp_path):
    graph = one("late", lambda state, ctx: {"got": [ctx.receive("a", timeout=0.2), ctx.receive("a").value]})
    [waiting] = graph.run(checkpoint=tmp_path / "run.json")["_receiving"]
    wait_for(lambda: datetime.now(UTC) > datetime.fromisoformat(waiting["expires"]), "the timeout")

    assert graph.run(checkpoint=tmp_path / "run.json", signals={"a": 1})["got"] == [None, 1]


def test_runner_takes_signals_at_the_start_and_at_a_resume():
    async def main(saved):
        await Runner.arun_graph(collector, {"count": 2}, saved, "t", signals={"a": 1, "go": None})
        return await Runner.arun_graph_from_checkpoint(saved, "t", signals=[Signal("b", 2, "evt")], graph=collector)

    assert asyncio.run(main(MemoryCheckpointer()))["got"] == [["a", 1, None], ["b", 2, "evt"]]


def test_a_run_that_cannot_be_resumed_warns_of_the_signal():
    with pytest.warns(WavegraphWarning, match="has paused for a signal"):
        collector.run()


def test_a_deploy_may_add_a_name_but_not_take_a_signal_from_its_call(tmp_path):
    def after_deploy(*calls):
        file = tmp_path / f"{uuid4()}.json"
        before = one("g", lambda state, ctx: [ctx.receive("a", "b"), ctx.receive("go")])
        before.run(checkpoint=file, signals={"b": 1})
        after = one("g", lambda state, ctx: {"got": [ctx.receive(*names).value for names in calls]})
        return after.run(checkpoint=file, signals={"go": 2})

    assert after_deploy(["c", "b", "a"], ["go"])["got"] == [1, 2]
    assert "ctx.receive('a', 'b') in an earlier start, and now calls ctx.receive('a')" in str(after_deploy(["a"]))


def test_a_key_that_changes_between_starts_fails_the_node():
    result = one("g", lambda state, ctx: ctx.receive("a", match=uuid4())).run(signals={"a": 1})

    assert result["errors"]["wait"].count("ctx.receive('a', match=") == 2


@pytest.mark.parametrize(
    ("names", "options", "problem"),
    [
        ((), {}, "1 to 10 names"),
        ((["a"],), {}, "name must be a string"),
        (("a",), {"match": ""}, "match must be a string that is not empty"),
        (("a",), {"match": True}, "match must be a string"),
        (("a",), {"timeout": "1"}, "seconds or a timedelta"),
        (("a",), {"timeout": float("inf")}, "at most 100 years"),
        (("a",), {"schema": "int"}, "schema must be a JSON Schema or a type"),
    ],
)
def test_a_bad_receive_is_refused(names, options, problem):
    assert problem in one("bad", lambda state, ctx: ctx.receive(*names, **options)).run()["errors"]["wait"]


@pytest.mark.parametrize(
    ("signals", "error", "problem"),
    [
        ("go", InvalidInput, "a dict of names and their values, or a list of Signal"),
        ({1: 2}, InvalidInput, "name must be a string"),
        ({"a": {1}}, InvalidInput, "which JSON cannot hold"),
        ({"a": "x" * 262_143}, InvalidInput, "the limit is 262,144"),
        ([Signal("a", id="")], InvalidInput, "id must be a string that is not empty"),
        ([Signal("a")] * 1_001, RunConflict, "at most 1,000 signals"),
    ],
)
def test_bad_signals_are_refused_before_anything_is_stored(tmp_path, signals, error, problem):
    with pytest.raises(error, match=problem):
        collector.run(checkpoint=tmp_path / "run.json", signals=signals)

    assert not (tmp_path / "run.json").exists()
