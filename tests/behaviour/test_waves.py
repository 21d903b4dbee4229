"""Which nodes run together, what they see, and how a run ends."""

import asyncio
import threading

import pytest

from tests.behaviour.sketches import CASES, Sketch, alone, waves_of, wire
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import END, START, Graph, InvalidInput, StateCollision

GRAPHS = {name: Sketch.of(case).graph(name) for name, case in CASES.items()}
globals().update({f"case_{name}": graph for name, graph in GRAPHS.items()})  # where a worker looks for them


@pytest.mark.parametrize("name", CASES)
def test_case(driver, name):
    case = CASES[name]
    if "collision" in case:
        with pytest.raises(StateCollision, match=f"^{case['collision']}$"):
            driver.run(GRAPHS[name])
        assert driver.events[-1].status == "failed"
        return

    result = driver.run(GRAPHS[name])

    assert result["_waves"] == waves_of(case["waves"])
    assert result["_path"] == case["waves"].replace("|", "").split()
    assert sorted(result["errors"]) == case.get("errors", [])
    assert result["_waiting"] == case.get("waiting", {})


@pytest.mark.parametrize(
    ("name", "status", "errors"),
    [
        ("article", "done", {}),
        ("repair_after_error", "done", {"build": "RuntimeError: as scripted"}),
        ("gate", "stalled", {}),
        ("failure_spares_other_branches", "failed", {"a": "RuntimeError: as scripted"}),
        ("endless_review", "failed", {"edit": "max_visits=3 reached"}),
        ("outer_net", "failed", {"_graph": "max_steps=4 reached"}),
        ("unknown_label", "failed", {"a": "the router of 'a' returned 'typo', but its labels are 'ok'."}),
    ],
)
def test_the_status_says_how_it_ended(driver, name, status, errors):
    result = driver.run(GRAPHS[name])

    assert (result["_status"], result["errors"]) == (status, errors)


def test_a_stall_says_who_waits_for_what_and_why_and_the_cure(driver):
    driver.run(GRAPHS["gate"])

    [stall] = driver.events[-1].stalls
    assert stall.startswith("'publish' never ran: it waits for 'legal_ok', which 'legal' did not route to.")
    assert 'join="settled"' in stall


def sketch(name, nodes, edges, max_steps=50, **on):
    return Sketch.of({"nodes": nodes, "edges": edges, "max_steps": max_steps, "on": on}).graph(name)


excused = sketch("excused", "a b b2 j sorry", "START > a b; b > b2; a b2 > j", b={"fails": [1], "on_error": "sorry"})


def test_waiting_for_what_follows_a_handled_failure_is_no_stall(driver):
    result = driver.run(excused)

    assert (result["_status"], result["_waiting"]) == ("done", {"j": ["b2"]})


jumped = sketch(
    "jumped",
    "a b c never j",
    "START > a > b > c; c never > j",
    a={"routes": {"go": ["j"], "other": ["never"]}, "labels": ["go"]},
)


def test_a_node_that_a_jump_ran_earlier_can_still_be_waiting(driver):
    result = driver.run(jumped)

    assert (result["_path"], result["_waiting"]) == (["a", "b", "j", "c"], {"j": ["never"]})


held_back = sketch(
    "held_back", "a never j", "START > a; a never > j", max_steps=1, a={"routes": {"go": ["j"]}, "labels": ["go"]}
)


def test_a_node_whose_jump_max_steps_holds_back_is_still_waiting_for_its_join(driver):
    assert driver.run(held_back)["_waiting"] == {"j": ["never"]}
    assert driver.retry()["_path"] == ["a", "j"]


exact = sketch("exact", "a", "START > a > a", max_steps=3)
fails_for_ever = sketch("fails_for_ever", "a", "START > a", a={"fails": [1, 2, 3], "on_error": "a"})


def test_max_steps_is_reached_only_if_max_visits_leaves_work(driver):
    assert driver.run(exact)["errors"] == {"a": "max_visits=3 reached"}


def test_the_visit_limit_comes_after_an_earlier_error(driver):
    assert driver.run(fails_for_ever)["errors"] == {"a": "RuntimeError: as scripted; max_visits=3 reached"}


said_back = sketch("said_back", "a late j", "START > a > j").edge("late", "j", back=True)
said_forward = sketch("said_forward", "a b", "START > a > b").edge("b", "a", back=False)
all_any = wire(Graph("all_any", join="any").node("a").node("b").node("j"), "START > a > b; a b > j; a > j")


def test_a_declared_back_edge_overrides_the_rule(driver):
    assert driver.run(said_back)["_path"] == ["a", "j"]
    assert driver.run(said_forward)["_waiting"] == {"a": ["b"]}


def test_the_graphs_join_is_every_nodes_default_and_an_edge_given_twice_fires_once(driver):
    assert driver.run(all_any)["_waves"] == waves_of("a | b j | j")


def vandal(state):
    state["rows"][0]["n"] = 99
    state["extra"] = True
    Ledger.of(state).open("spoiled")
    return {"mine": type(state).__name__}


def witness(state):
    Ledger.of(state).pass_through("spoiled")
    return {"saw": state["rows"]}


snapshots = wire(
    Graph("snapshots").node("vandal", vandal).node("witness", witness).node("yes"), "START > vandal witness"
)
snapshots.router("witness", lambda state: "saw" in state and "mine" not in state, {True: "yes", False: END})


def test_a_node_has_a_copy_of_its_own_and_its_router_sees_no_sibling(driver, ledger):
    state = {"rows": [{"n": 1}], "ledger": str(ledger)}

    result = driver.run(snapshots, state)

    assert result["rows"] == result["saw"] == state["rows"] == [{"n": 1}]
    assert (result["mine"], result["_path"][-1], "extra" in result) == ("dict", "yes", False)


def meet(state, ctx):
    Ledger.of(state).open(ctx.node)
    for other in "abc":
        Ledger.of(state).pass_through(other)


meeting = wire(Graph("meeting").node("a", meet).node("b", meet).node("c", meet), "START > a b c")


def test_blocking_nodes_of_a_wave_overlap(driver, ledger):
    assert driver.run(meeting, {"ledger": str(ledger)})["errors"] == {}


def test_async_nodes_overlap_on_one_thread():
    barrier, before = asyncio.Barrier(50), threading.active_count()

    async def node(state, ctx):
        await asyncio.wait_for(barrier.wait(), PATIENCE)
        return {ctx.node: [threading.get_ident(), threading.active_count()]}

    graph, names = Graph("crowd"), [f"n{index}" for index in range(50)]
    for name in names:
        graph.node(name, node).edge(START, name)

    result = graph.run()

    assert len({result[name][0] for name in names}) == 1
    assert max(result[name][1] for name in names) <= before + 2


async def doze(state):
    await asyncio.sleep(0)
    return {"depth": 0}


def test_a_graph_runs_inside_a_running_event_loop():
    async def main():
        return alone("inside", doze).run()

    assert asyncio.run(main())["depth"] == 0


def test_an_async_node_can_run_a_graph_of_async_nodes():
    def around(graph):
        async def node(state):
            return {"depth": graph.run()["depth"] + 1}

        return alone("around", node)

    assert around(around(alone("inside", doze))).run()["depth"] == 2


echo = alone("echo", lambda state: {**state, "n": state.get("n", 0) + 1})
meddler = alone("meddler", lambda state: {state["key"]: {"only": "forged"}})


def test_the_result_is_the_state_and_the_engines_keys(driver):
    result = driver.run(echo, {"kept": 1}, run_id=f"result-{id(driver)}")

    assert result.pop("_ms") >= 0
    assert result == {
        "kept": 1,
        "n": 1,
        "errors": {},
        "_path": ["only"],
        "_waves": [["only"]],
        "_waiting": {},
        "_run_id": f"result-{id(driver)}",
        "_status": "done",
        "_interrupts": [],
    }


@pytest.mark.parametrize("key", ["errors", "_path", "_status"])
def test_changing_a_key_of_the_engine_fails_the_node(driver, key):
    assert f"{key!r} belongs to the engine" in driver.run(meddler, {"key": key})["errors"]["only"]


def test_an_earlier_result_is_an_input_and_starts_afresh(driver):
    earlier = driver.run(meddler, {"key": "errors"})

    result = driver.run(echo, earlier)

    assert (result["errors"], result["_path"], result["key"]) == ({}, ["only"], "errors")
    assert result["_run_id"] != earlier["_run_id"]


def test_any_other_input_with_errors_is_refused(driver):
    with pytest.raises(InvalidInput, match="'errors'"):
        driver.run(echo, {"errors": ["mine"]})
