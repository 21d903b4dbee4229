"""`cache=`, in one process and on a cluster. Each test has a ledger of its own, which is part of every key."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from pydantic import BaseModel

from tests.behaviour.sketches import of_type
from tests.support.ledger import Ledger
from tests.support.waiting import wait_for
from wavegraph import (
    END,
    START,
    Cache,
    Graph,
    GraphError,
    InvalidInput,
    Limit,
    MapProgressEvent,
    NodeEndEvent,
    Replace,
    Runner,
    request_human_input,
)
from wavegraph.graph.builder import program_of

BY_TEXT = Cache(keys=["ledger", "text"])


def embed(state):
    return {"seen": sorted(state), "call": Ledger.of(state).note("embed"), "log": ["embedded"]}


embedding = Graph("embedding", reducers={"log": "append"}).node("embed", embed, cache=BY_TEXT).edge(START, "embed")
embedding.node("loud", lambda state: {"loud": True})
embedding.router("embed", lambda state: state.get("mode", "quiet"), {"loud": "loud", "quiet": END})

nested = Graph("nested").node("left", embedding).node("right", embedding).edge(START, "left").edge("left", "right")


def hits(driver):
    return [event.node for event in of_type(driver.events, NodeEndEvent) if event.cached]


def clear(driver, graph, *node):
    return driver.cluster.client.clear_cache(graph, *node) if driver.is_cluster else graph.clear_cache(*node)


def test_a_hit_skips_the_node_and_not_its_router_or_reducers(driver, ledger):
    first = driver.run(embedding, {"ledger": str(ledger), "text": "a", "other": 1, "_key": "secret"})
    assert (first["seen"], hits(driver)) == (["ledger", "text"], [])

    second = driver.run(embedding, {"ledger": str(ledger), "text": "a", "mode": "loud", "log": ["before"]})

    assert (second["call"], second["loud"], second["log"]) == (1, True, ["before", "embedded"])
    assert hits(driver) == ["embed"]


def test_equal_values_share_an_entry_and_a_missing_key_is_not_null(driver, ledger):
    long = "x" * 100
    texts = [{"text": {"a": long, "b": 2}}, {"text": {"b": 2, "a": long}}, {"text": None}, {}, {}, {"text": "null"}]

    calls = [driver.run(embedding, {"ledger": str(ledger), **text})["call"] for text in texts]

    assert calls == [1, 1, 2, 3, 3, 4]


def test_refresh_and_clear_name_nodes_by_their_full_path(driver, ledger):
    def computed(**options):
        before = ledger.count("embed")
        driver.run(nested, {"ledger": str(ledger), "text": "a"}, **options)
        return ledger.count("embed") - before

    assert [computed(), computed(), computed(refresh=["left/embed"]), computed(refresh=["right"])] == [2, 0, 1, 1]
    assert driver.run(nested, {"ledger": str(ledger), "text": "a"})["call"] == 4
    assert (clear(driver, nested, "left"), computed()) == (1, 1)
    assert (clear(driver, nested), computed()) == (2, 2)
    with pytest.raises(InvalidInput, match=r"refresh names 'left/embd', which is no cached node.*'left/embed'"):
        computed(refresh=["left/embd"])
    with pytest.raises(InvalidInput, match="'left/loud', which is no cached node"):
        clear(driver, nested, "left/loud")


def summarise(state):
    return {"log": Replace([Ledger.of(state).note("summarise")])}


summary = Graph("summary", reducers={"log": "append"}).node("summarise", summarise, cache=BY_TEXT)
summary.edge(START, "summarise")


def test_a_hit_replaces_what_its_node_replaced(driver, ledger):
    assert [driver.run(summary, {"ledger": str(ledger), "log": [old]})["log"] for old in "ab"] == [[1], [1]]


def test_a_hit_replaces_a_key_that_has_gained_a_reducer_since(ledger):
    earlier = Graph("summary").node("summarise", summarise, cache=BY_TEXT).edge(START, "summarise")
    assert [graph.run({"ledger": str(ledger), "log": ["old"]})["log"] for graph in (earlier, summary)] == [[1], [1]]


async def square(item, state):
    Ledger.of(state).note("square", item)
    await asyncio.sleep(0.02)
    return [item * item, sorted(state)]


squares = Graph("squares").map("square", square, over="numbers", key="out", cache=Cache(["ledger"]))
squares.edge(START, "square")


def test_each_item_is_cached_by_its_value_and_equal_items_compute_once(driver, ledger):
    driver.run(squares, {"ledger": str(ledger), "numbers": [2, 3] * 10})
    result = driver.run(squares, {"ledger": str(ledger), "numbers": [4, 3, 2]})

    assert result["out"] == [[16, ["ledger"]], [9, ["ledger"]], [4, ["ledger"]]]
    assert sorted(ledger.notes("square")) == ["2", "3", "4"]
    assert (of_type(driver.events, MapProgressEvent)[-1].cached, hits(driver)) == (2, [])
    driver.run(squares, {"ledger": str(ledger), "numbers": [4]})
    assert hits(driver) == ["square"]


def misbehave(state):
    ledger, how = Ledger.of(state), state["text"]
    calls = ledger.note(how)
    if how == "raise" and calls == 1:
        raise ValueError("not yet")
    if how == "ask":
        return {"answer": request_human_input("Well?")}
    if how == "unnamed":
        return {"copy": state["other"]}
    return {"misfit": {"log": 5 if calls == 1 else []}, "private": {"_token": "t"}}.get(how)


odd = Graph("odd", reducers={"log": "append"}).node("odd", misbehave, cache=BY_TEXT).edge(START, "odd")


@pytest.mark.parametrize("how", ["raise", "misfit"])
def test_a_failure_is_not_cached(driver, ledger, how):
    statuses = [driver.run(odd, {"ledger": str(ledger), "text": how})["_status"] for _ in range(3)]

    assert (statuses, ledger.count(how)) == (["failed", "done", "done"], 2)


def test_an_answer_is_not_cached(driver, ledger):
    for answer in ("yes", "no"):
        [question] = driver.run(odd, {"ledger": str(ledger), "text": "ask"})["_interrupts"]
        assert driver.answer(question["id"], answer)["answer"] == answer


@pytest.mark.parametrize(
    ("how", "problem"),
    [("unnamed", "only the keys that its Cache names, and 'other' is not one"), ("private", "the private '_token'")],
)
def test_a_cached_node_is_told_what_it_may_not_do(ledger, how, problem):
    assert problem in odd.run({"ledger": str(ledger), "text": how, "other": 1})["errors"]["odd"]


class Document(BaseModel):
    ledger: str
    text: str
    author: str
    language: str = "en"
    out: object = None


def translate(state: Document):
    Ledger(state.ledger).note("translate")
    return {"out": state.language if state.text == "peek" else state.model_dump()}


typed = Graph("typed", state=Document).node("translate", translate, cache=BY_TEXT).edge(START, "translate")


def test_a_model_has_only_the_named_fields_and_not_even_the_defaults_of_the_others(driver, ledger):
    results = [driver.run(typed, {"ledger": str(ledger), "text": "a", "author": author}) for author in "xy"]
    peeking = driver.run(typed, {"ledger": str(ledger), "text": "peek", "author": "x", "language": "de"})

    assert [result["out"] for result in results] == [{"ledger": str(ledger), "text": "a"}] * 2
    assert ledger.count("translate") == 2
    assert "'language' is not one" in peeking["errors"]["translate"]


def slow(state):
    ledger = Ledger.of(state)
    call = ledger.note("slow")
    ledger.pass_through(f"call {call}")
    if state["text"] == "fails once" and call == 1:
        raise ValueError("gone")
    return {"call": call}


def one_node(name, fn, **options):
    return Graph(name).node("n", fn, **{"cache": BY_TEXT, **options}).edge(START, "n")


def test_in_one_process_misses_compute_once_and_another_takes_over_from_a_failure(ledger):
    graph, state = one_node("racing", slow), {"ledger": str(ledger), "text": "fails once"}
    opened = threading.Semaphore(0)
    plugins = [lambda event: event.type == "superstep_start" and opened.release()]
    with ThreadPoolExecutor(5) as pool:
        runs = [pool.submit(graph.run, state, plugins=plugins) for _ in range(5)]
        assert all(opened.acquire(timeout=30) for _ in runs)
        for call in range(1, 6):
            ledger.open(f"call {call}")

    assert sorted(run.result().get("call", 0) for run in runs) == [0, 2, 2, 2, 2]


def test_in_one_process_a_clear_keeps_out_what_is_being_computed(ledger):
    graph, state = one_node("clearing", slow), {"ledger": str(ledger), "text": "a"}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(graph.run, state)
        ledger.wait_for_call("slow")
        graph.clear_cache()
        ledger.open("call 1")
    ledger.open("call 2")

    assert [graph.run(state)["call"] for _ in range(2)] == [2, 2]


def test_in_one_process_a_thread_that_overruns_its_timeout_does_not_hold_up_the_retry(ledger):
    graph = one_node("overrunning", slow, timeout=0.2, retries=20, backoff=0)
    for call in range(2, 22):
        ledger.open(f"call {call}")

    assert graph.run({"ledger": str(ledger), "text": "a"})["call"] > 1
    ledger.open("call 1")


def test_in_one_process_an_entry_ends_with_its_ttl_or_version_and_a_hit_needs_no_permit(ledger):
    def call(**options):
        graph = one_node(
            "ageing", embed, cache=Cache(["ledger"], **options), limit=Limit(ledger.folder.parent.name, rate="3/h")
        )
        return graph.run({"ledger": str(ledger)})["call"]

    assert [call(), call(), call(version="2")] == [1, 1, 2]
    wait_for(lambda: call(ttl=timedelta(milliseconds=20)) == 3, "the entry to be too old")
    assert call(version="2") == 2


def test_the_runner_refreshes(ledger):
    def call(**options):
        return asyncio.run(Runner.arun_graph(embedding, {"ledger": str(ledger)}, **options))["call"]

    assert [call(), call(), call(refresh=["embed"]), call()] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"keys": "text"}, "keys must be a list"),
        ({"keys": ["_token"]}, "A private key cannot"),
        ({"keys": ["errors"]}, "not one of your own public keys"),
        ({"keys": [], "ttl": 0}, "ttl must be a positive"),
        ({"keys": [], "ttl": float("nan")}, "ttl must be a positive"),
        ({"keys": [], "version": 2}, "version must be a printable string"),
    ],
)
def test_a_bad_cache_is_refused(arguments, problem):
    with pytest.raises(GraphError, match=problem):
        Cache(**arguments)


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (lambda: one_node("g", embed, cache=True), "cache must be a Cache"),
        (lambda: one_node("g", embed, undo=embed), "both cache= and undo="),
        (lambda: one_node("g", embedding), "a subgraph takes no cache"),
        (lambda: Graph("g", state=Document).node("n", embed, cache=Cache(["txet"])), "no field of Document.*'text'"),
    ],
)
def test_a_node_that_cannot_be_cached_is_refused(graph, problem):
    with pytest.raises(GraphError, match=problem):
        graph().check()


def test_only_what_a_cache_means_changes_the_version_of_its_graph():
    def version(**options):
        return program_of(Graph("g").node("n", embed, **options).edge(START, "n")).topology.version

    assert version() == version(cache=None) != version(cache=Cache(["a", "b"]))
    assert version(cache=Cache(["a", "b"])) == version(cache=Cache(("b", "a", "b"), ttl=timedelta(days=1)))


@pytest.mark.parametrize("graph", [nested, squares, typed])
def test_a_graph_with_a_cache_can_be_planned(graph):
    assert graph.check() == []
