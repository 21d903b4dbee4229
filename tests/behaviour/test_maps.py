"""Maps and reducers."""

import asyncio
from itertools import accumulate

import pytest
from pydantic import BaseModel, model_validator

from tests.behaviour.sketches import alone, of_type, wire
from tests.support.ledger import Ledger
from tests.support.waiting import wait_for
from wavegraph import (
    END,
    START,
    Graph,
    MapProgressEvent,
    NodeEndEvent,
    NodeStartEvent,
    StateCollision,
    request_human_input,
)


def mapping(name, body, *, state=None, **options):
    return Graph(name, state=state).map("m", body, over="items", key="out", backoff=0, **options).edge(START, "m")


def square(item, state, ctx):
    """Fails as many times as the state says under "fails"."""
    assert state["items"][ctx.item] == item
    ledger = Ledger.of(state)
    ctx.step("once", ledger.note, f"step{item}")
    if ledger.note(f"item{item}", ctx.idempotency_key) <= state.get("fails", {}).get(str(item), 0):
        raise ConnectionError(f"no line for {item}")
    return item * item


squares = mapping("squares", square, retries=1)
tolerant = mapping("tolerant", square, tolerate=1, errors_key="gaps")


def test_a_map_is_one_visit_and_its_items_have_their_own_attempts_keys_and_journals(driver, ledger):
    result = driver.run(squares, {"ledger": str(ledger), "items": [1, 2, 3], "fails": {"2": 1}})

    assert (result["out"], result["_path"], result["errors"]) == ([1, 4, 9], ["m"], {})
    assert [(ledger.count(f"item{n}"), ledger.count(f"step{n}")) for n in (1, 2, 3)] == [(1, 1), (2, 1), (1, 1)]
    assert len({key for n in (1, 2, 3) for key in ledger.notes(f"item{n}")}) == 3
    assert [len(of_type(driver.events, kind)) for kind in (NodeStartEvent, NodeEndEvent)] == [1, 1]
    progress = [(event.done, event.total) for event in of_type(driver.events, MapProgressEvent)]
    assert (progress[0], progress[-1], sorted(progress)) == ((0, 3), (3, 3), progress)


def test_a_failed_item_fails_the_node_and_another_turn_repeats_only_that_item(driver, ledger):
    result = driver.run(squares, {"ledger": str(ledger), "items": [1, 2, 3], "fails": {"2": 2}})
    assert result["errors"] == {"m": "1 of 3 items failed; item 1: ConnectionError: no line for 2"}
    assert "out" not in result

    assert driver.retry()["out"] == [1, 4, 9]
    assert [ledger.count(name) for name in ("item1", "item2", "item3", "step2")] == [1, 3, 1, 1]


def test_tolerated_failures_leave_gaps(driver, ledger):
    result = driver.run(tolerant, {"ledger": str(ledger), "items": [1, 2, 3], "fails": {"3": 1}})

    assert (result["out"], result["errors"]) == ([1, 4, None], {})
    assert result["gaps"] == [{"item": 2, "error": "ConnectionError: no line for 3"}]
    too_many = driver.run(tolerant, {"ledger": str(ledger), "items": [4, 5], "fails": {"4": 1, "5": 1}})
    assert too_many["errors"]["m"].startswith("2 of 2 items failed")


def test_an_empty_list_gives_an_empty_list(driver):
    result = driver.run(tolerant, {"items": []})

    assert (result["out"], result["gaps"]) == ([], [])


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"items": "abc"}, "TypeError: 'items' must be a list to map over, not str"),
        ({"item": []}, "KeyError: the state has no key 'items' to map over. Did you mean 'item'?"),
    ],
)
def test_anything_but_a_list_fails_the_node_by_name(driver, state, message):
    assert driver.run(squares, state)["errors"] == {"m": message}


def last_first(item, state):
    ledger = Ledger.of(state)
    if item + 1 < len(state["items"]):
        ledger.pass_through(item + 1)
    ledger.open(item)
    return item


backwards = mapping("backwards", last_first)


def test_items_overlap_and_results_keep_the_order_of_the_list(driver, ledger):
    assert driver.run(backwards, {"ledger": str(ledger), "items": [0, 1, 2]})["out"] == [0, 1, 2]


def hold_a_place(item, state):
    """The first item stays until the last has run, so the others must go one by one through the second place."""
    ledger = Ledger.of(state)
    ledger.note("inside", "1")
    if item == 0:
        ledger.pass_through(5)
    wait_for(lambda: ledger.count("inside") > 1)
    ledger.note("inside", "-1")
    ledger.open(item)


bounded = mapping("bounded", hold_a_place, concurrency=2)


def test_concurrency_bounds_the_items_in_flight_and_a_slow_one_holds_up_no_other(driver, ledger):
    result = driver.run(bounded, {"ledger": str(ledger), "items": list(range(6))})

    assert result["out"] == [None] * 6
    assert max(accumulate(map(int, ledger.notes("inside")))) == 2


def meddle(item, state):
    item["seen"] = True
    if item["meddles"]:
        state["items"].pop()
    return [item, state["items"][0], state["_secret"]]


meddling = mapping("meddling", meddle, tolerate=1, errors_key="gaps")


def test_an_item_is_its_own_but_the_state_is_read_only(driver):
    result = driver.run(meddling, {"items": [{"meddles": False}, {"meddles": True}], "_secret": 1})

    assert result["out"] == [[{"meddles": False, "seen": True}, {"meddles": False}, 1], None]
    assert "read-only" in result["gaps"][0]["error"]


async def fetch(item):
    if item == "hangs":
        await asyncio.Event().wait()
    return b"raw" if item == "bytes" else item


fetching = mapping("fetching", fetch, tolerate=1, errors_key="gaps")
timed = mapping("timed", fetch, timeout=0.1, on_error="sorry").node("sorry")


def test_a_result_that_is_not_json_fails_its_item_alone(driver):
    result = driver.run(fetching, {"items": ["fine", "bytes"]})

    assert result["out"] == ["fine", None]
    assert "results[1] is of type bytes" in result["gaps"][0]["error"]


def test_a_map_takes_a_timeout_and_a_handler(driver):
    result = driver.run(timed, {"items": ["hangs"]})

    assert (result["_path"], "item 0: TimeoutError" in result["errors"]["m"]) == (["m", "sorry"], True)


doubling = Graph("doubling").map("m", lambda item: item * 2, over="items", key="items").edge(START, "m")
doubling.router("m", lambda state: state["items"][0] < 8, {True: "m", False: END})


def test_a_map_has_a_router_and_a_place_in_a_loop(driver):
    result = driver.run(doubling, {"items": [1, 3]})

    assert (result["items"], result["_path"], result["errors"]) == ([8, 24], ["m"] * 3, {})


def vet(item, state, ctx):
    ctx.step("look", Ledger.of(state).note, item)
    return item == "plain" or request_human_input(f"Keep {item}?")


vetting = mapping("vetting", vet)


def test_items_ask_their_own_questions(driver, ledger):
    paused = driver.run(vetting, {"ledger": str(ledger), "items": ["odd", "plain", "rare"]})
    asked = {each["item"]: each for each in paused["_interrupts"]}
    assert {item: each["question"] for item, each in asked.items()} == {0: "Keep odd?", 2: "Keep rare?"}

    driver.answer(asked[2]["id"], 0)

    assert driver.answer(asked[0]["id"], None)["out"] == [None, True, 0]
    assert [ledger.count(name) for name in ("odd", "plain", "rare")] == [1, 1, 1]


def weigh(state):
    if Ledger.of(state).note(f"weigh {state['word']}") == 1 and state["word"] == "bb":
        raise ConnectionError("no line")
    return {"weight": len(state["word"]) * len(state["items"])}


per_word = Graph("per_word").node("read", lambda state: {"reads": Ledger.of(state).note(state["word"])})
wire(per_word.node("weigh", weigh).ask("sign", "Sign {word}?", key="signed"), "START > read > weigh > sign")
words = mapping("words", per_word, item_key="word")


def test_the_body_may_be_a_graph_that_fails_and_asks_and_repeats_nothing(driver, ledger):
    first = driver.run(words, {"ledger": str(ledger), "items": ["a", "bb"]})["_interrupts"]
    failed = driver.answer(first[0]["id"], "x")
    assert "item 1: subgraph 'per_word' failed at 'weigh'" in failed["errors"]["m"]
    second = driver.retry()["_interrupts"]

    result = driver.answer(second[0]["id"], "y")

    assert [(each["item"], each["question"]) for each in first + second] == [(0, "Sign a?"), (1, "Sign bb?")]
    assert result["out"] == [{"reads": 1, "weight": 2, "signed": "x"}, {"reads": 1, "weight": 4, "signed": "y"}]
    assert sorted(end.item for end in of_type(driver.events, NodeEndEvent, "read")) == [0, 1]


per_row = Graph("per_row").map("m", lambda cell: -cell, over="row", key="negated").edge(START, "m")
table = mapping("table", per_row, item_key="row", result_key="negated", concurrency=1)
forgetful = mapping("forgetful", alone("nothing", None), item_key="n", result_key="result")


def test_maps_nest_and_result_key_picks_the_result(driver):
    assert driver.run(table, {"items": [[1, 2], [], [3]]})["out"] == [[-1, -2], [], [-3]]


def test_a_result_key_that_the_body_only_inherited_is_no_result(driver):
    result = driver.run(forgetful, {"items": [1], "result": "the parent's"})

    assert "without setting its result_key, 'result'" in result["errors"]["m"]


class Batch(BaseModel):
    items: list[int]
    factor: int | float = 2
    out: list[int] = []


def scale(item, batch: Batch):
    return item * batch.factor


scaled = mapping("scaled", scale, state=Batch)


def test_in_a_typed_graph_items_get_the_model_and_the_results_are_validated(driver):
    assert driver.run(scaled, {"items": [1, 2]})["out"] == [2, 4]
    assert "does not fit Batch: out[0]" in driver.run(scaled, {"items": [1], "factor": 0.5})["errors"]["m"]


def test_the_shared_state_is_not_read_again_for_each_item():
    validations, lists = [], []

    class Counted(Batch):
        @model_validator(mode="after")
        def count(self):
            validations.append(self)
            return self

    def body(item, batch: Counted):
        return item

    state = {"items": list(range(50))}
    by_function = mapping("g", body, state=Counted, concurrency=1).run(state)
    by_graph = mapping("g", alone("inner", lambda state: lists.append(state["items"])), item_key="n", concurrency=1)

    assert (by_function["out"], by_graph.run(state)["out"]) == (state["items"], [{}] * 50)
    assert len(validations) < 5
    assert len({id(each) for each in lists}) == 1


REDUCERS = {"log": "append", "seen": "merge", "cost": "sum"}


def contribute(state, ctx):
    if ctx.node == "a":
        Ledger.of(state).pass_through("b")
    Ledger.of(state).open(ctx.node)
    return {"log": [ctx.node], "seen": {ctx.node: 1, "last": ctx.node}, "cost": 1.5} | state.get("extra", {})


innermost = wire(Graph("innermost").node("y", contribute), "START > y")
inner = wire(Graph("inner").node("x", contribute).node("deeper", innermost), "START > x > deeper")
reduced = Graph("reduced", reducers=REDUCERS).node("a", contribute).node("b", contribute).node("child", inner)
wire(reduced.node("routed"), "START > a b child").router(
    "b", lambda state: "".join(state["log"]), {"0b": "routed", "b": END}
)


def test_reducers_merge_in_declaration_order_and_a_subgraph_gives_only_what_it_added(driver, ledger):
    result = driver.run(reduced, {"ledger": str(ledger), "log": ["0"], "cost": 1})

    assert (result["log"], result["cost"]) == (["0", "a", "b", "x", "y"], 7)
    assert result["seen"] == {"a": 1, "b": 1, "x": 1, "y": 1, "last": "y"}
    assert result["_path"][-1] == "routed"


def test_other_keys_still_collide(driver, ledger):
    with pytest.raises(StateCollision, match="'a' and 'b' both wrote 'k'"):
        driver.run(reduced, {"ledger": str(ledger), "extra": {"k": 1}})


@pytest.mark.parametrize("state", [{"extra": {"log": 7}}, {"extra": {"log": None}}, {"log": "text"}])
def test_a_value_that_its_reducer_cannot_take_fails_the_node(driver, ledger, state):
    result = driver.run(reduced, {"ledger": str(ledger), **state})

    assert "'log' has the reducer 'append', which takes list, not" in result["errors"]["b"]
