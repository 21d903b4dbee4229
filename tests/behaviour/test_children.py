"""`ctx.call` and `ctx.spawn`, in one process and on a cluster."""

import asyncio
import json
from itertools import count

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel

from tests.behaviour.sketches import of_type
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import START, AsyncClient, ChildFailed, Graph, NodeWaitEndEvent, NodeWaitEvent, Runner
from wavegraph.agents import Loop
from wavegraph.checkpoints import MemoryCheckpointer
from wavegraph.settings import Bounds
from wavegraph.testing import CrashTestFailed, crash_test, run_graph, stubbed


def only(name, fn, **options):
    return Graph(name).node("n", fn, **options).edge(START, "n")


doubler = only("doubler", lambda state: {"doubled": 2 * state["x"]})


def double(x, ctx):
    return ctx.call("doubler", {"x": x})["doubled"]


async def twice(state, ctx):
    first = ctx.call(doubler, {"x": state["x"]})
    return {"out": double(first["doubled"], ctx), "child": first["_run_id"]}


caller = only("caller", twice)


def test_a_call_returns_the_childs_result(driver):
    result = driver.run(caller, {"x": 3})

    assert (result["_status"], result["out"]) == ("done", 12)
    first, second = of_type(driver.events, NodeWaitEvent)
    assert (first.call, first.child) == ("""ctx.call('doubler', {"x":3})""", result["child"])
    assert [end.child for end in of_type(driver.events, NodeWaitEndEvent)] == [first.child, second.child]


agent = Agent(TestModel())


@agent.tool
def twofold(context: RunContext) -> int:
    return double(21, context.deps)


everywhere = (
    Graph("everywhere")
    .node("inner", only("inside", lambda state, ctx: {"inner": double(5, ctx)}))
    .map("each", double, over="xs", key="each")
    .node("agent", Loop(agent).as_node("Go.", deps=lambda state, ctx: ctx))
    .edge(START, "inner", "each", "agent")
)


def test_it_works_in_a_subgraph_a_map_and_an_agents_tool(driver):
    result = driver.run(everywhere, {"xs": [1, 2, 3]})

    assert (result["inner"], result["each"], json.loads(result["agent"])) == (10, [2, 4, 6], {"twofold": 42})


def fragile(state):
    ledger = Ledger.of(state)
    ledger.note("fragile")
    if state["_key"] != "right":
        raise ValueError(f"no paper for {state['_key']}")
    return {"printed": True}


printer = Graph("printer").node("first", lambda state: Ledger.of(state).note("first") and None).node("print", fragile)
printer.edge(START, "first").edge("first", "print")


def order(state, ctx):
    result = ctx.call("printer", {"ledger": state["ledger"], "_key": state["_key"]})
    return {"printed": result["printed"], "keys": list(result)}


ordering = only("ordering", order, retries=1, backoff=0)


def test_a_failed_child_gives_its_cause_and_goes_on_at_each_attempt_and_retry(driver, ledger):
    error = driver.run(ordering, {"ledger": str(ledger), "_key": "wrong"})["errors"]["n"]

    assert error.startswith("ChildFailed: the child run ") and "'printer' failed: print: ValueError: no paper" in error
    assert "wrong" not in error + str(driver.events)

    result = driver.retry({"_key": "right"})

    assert result["printed"] and "_key" not in result["keys"]
    assert (ledger.count("first"), ledger.count("fragile")) == (1, 3)
    assert len({wait.child for wait in of_type(driver.events, NodeWaitEvent)}) == 1


class Lines(BaseModel):
    lines: list[int]


typed = Graph("typed_child", state=Lines).node("n").edge(START, "n")
stuck = (
    Graph("stuck_child").node("a").node("b").node("c").node("join").edge(START, "a").edge("b", "join").edge("c", "join")
)
stuck.router("a", lambda state: "b", {"b": "b", "c": "c"})


def attempt(state, ctx):
    try:
        ctx.call(*state["arguments"])
    except ChildFailed as error:
        return {"failed": [error.status, error.errors, str(error)]}


attempting = only("attempting", attempt)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["dubler"], "UnknownGraph: "),
        (["typed_child", {"lines": ["x"]}], "InvalidInput: the input of 'typed_child'"),
        (["doubler", [1]], "InvalidInput: the input must be a dict"),
        ([7], "InvalidInput: a graph's name must be a string"),
        (["doubler", {}, ""], "InvalidInput: run_id must be a string"),
    ],
)
def test_a_call_that_cannot_start_raises_in_the_node(driver, arguments, problem):
    assert driver.run(attempting, {"arguments": arguments})["errors"]["n"].startswith(problem)


def test_a_node_may_handle_a_child_that_fails_or_stalls(driver):
    assert driver.run(attempting, {"arguments": ["doubler"]})["failed"][:2] == ["failed", {"n": "KeyError: 'x'"}]
    status, _, message = driver.run(attempting, {"arguments": ["stuck_child"]})["failed"]
    assert status == "stalled" and "'join' never ran" in message


mending = only(
    "mending",
    lambda state, ctx: ctx.call("typed_child", {"lines": "x" if ctx.attempt == 1 else []}) and None,
    retries=1,
    backoff=0,
)


def test_after_a_refusal_the_next_attempt_may_pass_another_input(driver):
    assert driver.run(mending)["_status"] == "done"


def factorial(state, ctx):
    return {"out": state["n"] * ctx.call("factorial", {"n": state["n"] - 1})["out"] if state["n"] else 1}


recursion = only("factorial", factorial)


def test_a_replay_with_another_input_fails_and_names_both_calls():
    starts = count()

    error = only("g", lambda state, ctx: {"out": double(next(starts), ctx)}).run()["errors"]["n"]

    assert (
        """called ctx.call('doubler', {"x":0}) in an earlier start, and now calls ctx.call('doubler', {"x":1})"""
        in error
    )


def test_a_graph_may_call_itself(driver):
    assert driver.run(recursion, {"n": 5})["out"] == 120


def test_an_endless_recursion_stops_at_the_limit_and_names_it(monkeypatch):
    monkeypatch.setattr("wavegraph.values.children.bounds", lambda: Bounds(max_call_depth=20))

    error = recursion.run({"n": -1})["errors"]["n"]

    assert error.endswith("would be 21 calls deep, and the limit is 20 (WAVEGRAPH_MAX_CALL_DEPTH)")


sleeper = only("sleeping_child", lambda state, ctx: ctx.sleep(state["seconds"]))
patient = only(
    "patient_parent", lambda state, ctx: {"ms": ctx.call("sleeping_child", {"seconds": state["seconds"]})["_ms"]}
)


def test_a_deadline_cancels_the_child(driver):
    assert "deadline" in driver.run(patient, {"seconds": 3600}, deadline=1)["errors"]["_graph"]

    if driver.is_cluster:
        [child] = driver.handle.children()
        assert driver.cluster.client.get(child.id).result(PATIENCE)["_status"] == "cancelled"
    else:
        assert '"status": "cancelled"' in json.dumps(json.loads(driver.checkpoint.read_text())["values"])


spawner = only("spawner", lambda state, ctx: {"ids": [ctx.spawn("doubler", {"x": x}) for x in range(3)]})


def test_spawned_runs_are_listed_in_pages_and_know_their_parent(serving):
    async def main():
        async with AsyncClient(serving.url, prefix=serving.prefix) as client:
            run = await client.submit(spawner)
            ids = (await run.result(PATIENCE))["ids"]
            first = await run.children(limit=2)
            rest = await run.children(cursor=first.cursor)
            assert [each.id for each in first + rest] == ids[::-1] and rest.cursor is None
            assert {each.parent for each in first + rest} == {run.id} and (await run.summary()).parent is None
            assert (await (await client.get(ids[2])).result(PATIENCE))["doubled"] == 4

    asyncio.run(main())


asker = Graph("asking_child").ask("ask", "Well?", key="ok").edge(START, "ask")


def test_what_has_no_meaning_in_one_process_is_refused():
    assert "ctx.spawn needs a cluster" in spawner.run()["errors"]["n"]
    assert "nobody can answer" in attempting.run({"arguments": ["asking_child"]})["failed"][2]
    twins = [only("twin", lambda state: {"twin": 1}), only("twin", lambda state: {"twin": 2})]
    assert "2 graphs named 'twin'" in attempting.run({"arguments": ["twin"]})["errors"]["n"]
    assert only("g", lambda state, ctx: {"twin": ctx.call(twins[1])["twin"]}).run()["twin"] == 2


def test_a_runner_calls_too():
    assert asyncio.run(Runner.arun_graph(caller, {"x": 1}, MemoryCheckpointer(), "thread"))["out"] == 4


def test_the_kit_stubs_children_and_refuses_one_that_is_not_named():
    assert run_graph(caller, {"x": 3}, children={"doubler": {"doubled": 0}})["out"] == 0
    assert run_graph(caller, {"x": 3}, children={"doubler": lambda state: {"doubled": state["x"] + 1}})["out"] == 5
    assert run_graph(caller, {"x": 3}, children={"doubler": stubbed(doubler, {"n": {"doubled": 1}})})["out"] == 1
    assert "OSError" in run_graph(caller, {"x": 3}, children={"doubler": OSError})["errors"]["n"]
    assert "no graph or stub for 'doubler'" in run_graph(caller, {"x": 3}, children={"dubler": None})["errors"]["n"]
    assert len(run_graph(spawner)["ids"]) == 3


def test_the_kit_skips_time_for_a_whole_family():
    grandparent = only("grandparent", lambda state, ctx: {"ms": ctx.call("patient_parent", state)["ms"]})

    result = run_graph(grandparent, {"seconds": 86_400}, deadline=90_000)

    assert result["_status"] == "done" and result["ms"] // 1000 == 86_400
    assert run_graph(grandparent, {"seconds": 86_400}, deadline=3600)["_ms"] // 1000 == 3600


def test_a_crash_test_crashes_inside_children_and_repeats_only_what_was_under_way():
    charges, starts = set(), []
    bank = Graph("bank").node("open", lambda state: starts.append(1)).edge(START, "open").edge("open", "charge")
    bank.node("charge", lambda state, ctx: charges.add(ctx.idempotency_key))
    shop = only("shop", lambda state, ctx: ctx.call(bank) and None)

    def reset():
        charges.clear()
        starts.clear()

    assert sorted(crash_test(shop, reset=reset, effects=lambda: len(charges)).repeated) == ["charge", "n", "open"]
    with pytest.raises(CrashTestFailed) as failure:
        crash_test(shop, reset=reset, effects=lambda: len(starts))
    assert failure.value.report.problems == ["after a crash that ran 'open' again, effects() was 2 instead of 1"]
