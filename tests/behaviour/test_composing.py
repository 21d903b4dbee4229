"""A subgraph's `inputs` and `outputs`, `Replace`, and routers that return several labels."""

from datetime import date
from enum import Enum

import pytest
from pydantic import BaseModel

from tests.behaviour.sketches import alone, of_type, wire
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import END, Graph, GraphError, InvalidInput, NodeEndEvent, Replace, RouteEvent, StateCollision
from wavegraph.graph.builder import program_of
from wavegraph.testing import crash_test, run_graph


@pytest.fixture(scope="module")
def serving(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        coordinator = cluster.coordinator(wait=False)
        cluster.worker(__name__, concurrency=2)
        coordinator.wait_for_line("is ready")
        yield cluster


def own(result):
    return {key: value for key, value in result.items() if not key.startswith("_") and key != "errors"}


def fails_once(state, name):
    if Ledger.of(state).note(name) == 1:
        raise ConnectionError("no line")


research = Graph("research").node("search", lambda s: {"hits": [s["topic"], "moon"], "notes": [sorted(s)]})
wire(research.node("rank", lambda s: {"best": min(s["hits"])}), "START > search > rank")

compare = Graph("compare", reducers={"log": "append"})
for side in ("left", "right"):
    compare.node(side, research, inputs={"topic": f"{side}_topic"}, outputs={"best": f"{side}_best", "notes": "log"})
wire(compare, "START > left right")
TOPICS = {"left_topic": "ebb", "right_topic": "tides", "log": ["old"]}


def test_one_subgraph_runs_twice_in_a_wave_and_keeps_its_working_keys(driver):
    result = driver.run(compare, TOPICS | {"_key": "k"})
    seen = ["_key", "errors", "topic"]
    assert own(result) == TOPICS | {"left_best": "ebb", "right_best": "moon", "log": ["old", seen, seen]}
    ends = {event.node: event.output for event in of_type(driver.events, NodeEndEvent)}
    assert ends["left"] == {"left_best": "ebb", "log": [seen]}


def test_outputs_that_no_inner_node_set_pass_on_an_input_and_otherwise_write_nothing():
    idle = alone("idle", lambda s: None)
    g = Graph("g").node("a", idle, inputs={"x": "one", "y": "two"}, outputs={"x": "copy", "y": "two", "z": "none"})
    wire(g.node("b", lambda s: {"two": "changed"}), "START > a b")
    assert own(g.run({"one": 1, "two": 2})) == {"one": 1, "two": "changed", "copy": 1}


def test_a_misspelt_input_is_named_and_a_resume_takes_the_correction(tmp_path):
    def graph(key):
        return wire(Graph("g").node("a", research, inputs={"topic": key}, outputs=["best"]), "START > a")

    error = graph("subjcet").run({"subject": "ebb"}, checkpoint=tmp_path / "run")["errors"]["a"]
    assert "It was given no 'topic', since the state has no key 'subjcet'. Did you mean 'subject'?" in error
    assert own(graph("subject").run(checkpoint=tmp_path / "run")) == {"subject": "ebb", "best": "ebb"}


def test_a_map_renames_what_its_graph_reads_and_what_each_result_holds():
    body = alone("body", lambda s: s["words"].append(s["word"]) or {"all": s["words"], "scratch": 1})
    g = Graph("g").map(
        "m", body, over="words", key="out", item_key="word", inputs={"words": "stem"}, outputs={"all": "joined"}
    )
    result = wire(g, "START > m").run({"words": ["a", "b"], "stem": ["s"]})
    assert result["out"] == [{"joined": ["s", "a"]}, {"joined": ["s", "b"]}]


class Trip(BaseModel):
    out: date
    stops: set[str] = set()
    log: list[str] = []


class Leg(BaseModel):
    day: date
    weekday: int = 0


def test_typed_state_follows_a_key_through_its_names():
    inner = alone("inner", lambda s: {"places": {s["day"]}})  # Only the outer model says how to store a set.
    g = Graph("g", state=Trip).node("a", inner, inputs={"day": "out"}, outputs={"places": "stops"})
    assert wire(g, "START > a").run({"out": "2026-03-01"})["stops"] == ["2026-03-01"]

    typed = wire(Graph("typed", state=Leg).node("a"), "START > a")
    g = Graph("g").node("a", typed, inputs={"day": "out"}, outputs={"weekday": "n"})
    assert own(wire(g, "START > a").run({"out": "2026-03-01"})) == {"out": "2026-03-01", "n": 0}


@pytest.mark.parametrize(
    ("body", "options", "problem"),
    [
        (len, {"inputs": ["a"]}, "only a subgraph takes inputs and outputs"),
        (research, {"inputs": "topic"}, "inputs must be a dict"),
        (research, {"outputs": {"best": "_best"}}, "outputs must be a dict"),
        (research, {"outputs": {"best": "one", "hits": "one"}}, "outputs gives 2 keys of the subgraph the one name"),
        (wire(Graph("t", state=Leg).node("a"), "START > a"), {"inputs": ["dya"]}, "no field of Leg. Did you mean"),
        (wire(Graph("c", carry=["log"]).node("a"), "START > a"), {"inputs": {"log": "other"}}, "cannot carry 'log'"),
    ],
)
def test_a_wrong_renaming_is_refused(body, options, problem):
    with pytest.raises(GraphError, match=problem):
        wire(Graph("g", carry=["log"]).node("a", body, **options), "START > a").check()


def test_only_a_graph_that_declares_them_needs_the_feature_and_their_order_is_no_part_of_its_version():
    def topology(**options):
        inner = wire(Graph("inner").node("a", research, **options), "START > a")
        return program_of(wire(Graph("g").node("a", inner), "START > a")).topology

    assert topology(inputs=["a", "b"]).version == topology(inputs={"b": "b", "a": "a"}).version
    assert topology(inputs=None, outputs=None).version == topology().version != topology(outputs=[]).version
    assert (topology().features, topology(outputs=[]).features) == ((), ("composition",))


def after_summary(state):
    fails_once(state, "router")
    return state["log"] == ["summary"]


LONG = ["x" * 5_000]
chat = Graph("chat", reducers={"log": "append", "cost": "sum"}, carry=["log"])
chat.node("talk", lambda s: {"log": LONG, "cost": 2}).node("reply", lambda s: {"log": ["reply"]})
chat.node("shorten", lambda s: {"log": Replace(["summary"]), "cost": Replace(0), "was": Replace(len(s["log"]))})
wire(chat, "START > talk > shorten").router("shorten", after_summary, {True: "reply", False: END})


def test_replace_sets_a_reduced_key_which_its_router_sees_even_when_it_runs_again(driver, ledger):
    assert driver.run(chat, {"log": LONG, "cost": 1, "ledger": str(ledger)})["_status"] == "failed"
    result = driver.retry()
    assert (result["log"], result["cost"], result["was"]) == (["summary", "reply"], 0, 2)
    assert [end.replaced for end in of_type(driver.events, NodeEndEvent)] == [[], ["log", "cost"], []]


def test_a_replaced_key_is_so_in_history_in_a_fork_and_in_the_next_run_of_a_series(serving, ledger):
    first = serving.client.submit(chat, {"log": LONG, "ledger": str(ledger)}, series="replaced")
    assert first.result(PATIENCE)["_status"] == "failed"
    assert (first.history()[1].changes["log"], first.history()[1].replaced) == (["summary"], ["log", "cost"])
    assert first.fork(2).result(PATIENCE)["log"] == ["summary", "reply"]
    first.retry()
    assert first.result(PATIENCE)["_status"] == "done"
    assert (
        serving.client.submit(chat, {"log": ["hi"], "ledger": str(ledger)}, series="replaced").result(PATIENCE)["was"]
        == 4
    )


clash = Graph("clash", reducers={"log": "append"})
wire(clash.node("add", lambda s: {"log": [1]}).node("set", lambda s: {"log": Replace([])}), "START > add set")


def test_replace_collides_with_another_write_in_its_wave(driver):
    with pytest.raises(StateCollision, match="'set' replaced 'log', which 'add' wrote too"):
        driver.run(clash)


shorten = Graph("shorten").node("a", lambda s: {"lines": ["dropped"]}).node("b", lambda s: {"lines": Replace(["sum"])})
wire(shorten.node("c", lambda s: {"lines": ["more"]}), "START > a > b > c")
nested = Graph("nested", state=Trip, reducers={"log": "append"})
nested.node("seen", shorten, inputs={"lines": "log"}, outputs={"lines": "log"})
wire(nested.node("unseen", shorten, inputs=[], outputs={"lines": "log"}), "START > seen > unseen")


def test_a_subgraph_replaces_the_outer_key_only_if_it_started_from_it(driver):
    assert driver.run(nested, {"out": "2026-03-01", "log": ["old"]})["log"] == ["sum", "more", "sum", "more"]


def test_an_undo_sees_the_replaced_value_and_a_rewound_subgraph_still_replaces(tmp_path, ledger):
    undone = []
    inner = Graph("inner").node("a", lambda s: {"log": Replace(["a"])})
    inner.node("b", lambda s: {"other": Replace(["b"])}, undo=lambda s: undone.append(s["other"]))
    g = Graph("g", reducers={"log": "append", "other": "append"}).node("sub", wire(inner, "START > a > b"))
    wire(g.node("last", lambda s: fails_once(s, "last")), "START > sub > last")
    assert g.run({"log": ["old"], "other": ["old"], "ledger": str(ledger)}, checkpoint=tmp_path / "run")["_undone"] == [
        "sub/b"
    ]
    result = g.run(checkpoint=tmp_path / "run")
    assert (undone, result["log"], result["other"]) == ([["b"]], ["a"], ["b"])


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ({"log": Replace("text")}, "'log' has the reducer 'append', which takes list, not str"),
        ({"log": [Replace([])]}, "log[0] is a Replace, which can only be the whole value of a key"),
    ],
)
def test_a_wrong_replace_fails_its_node(output, error):
    g = wire(Graph("g", reducers={"log": "append"}).node("a", lambda s: output), "START > a")
    assert error in g.run()["errors"]["a"]


def test_an_input_cannot_hold_a_replace():
    with pytest.raises(InvalidInput, match="log is a Replace"):
        clash.run({"log": Replace([])})


class Source(Enum):
    WEB = "web"
    FILES = "files"


def search(pick, **options):
    g = Graph("search").node("pick").node("web").node("files").node("rank").node("answer", join="settled")
    g.router("pick", pick, {"web": "web", "files": "files", "both": ["web", "files"], "none": END}, **options)
    return wire(g, "START > pick; web > answer; files > rank > answer")


searching = search(lambda s: s["where"])


@pytest.mark.parametrize(
    ("where", "waves", "routes"),
    [
        (["files", "web", "web"], [["web", "files"], ["rank"], ["answer"]], {"files": ["files"], "web": ["web"]}),
        (["none", "web"], [["web"], ["answer"]], {"none": [], "web": ["web"]}),
        ([], [], {"[]": []}),
    ],
)
def test_each_label_starts_its_branch_and_a_settled_join_waits_for_just_those(driver, where, waves, routes):
    result = driver.run(searching, {"where": where})
    assert (result["_status"], result["_waves"][1:]) == ("done", waves)
    assert [(event.label, event.targets) for event in of_type(driver.events, RouteEvent)] == list(routes.items())


def test_labels_may_be_a_set_of_enum_members_and_may_share_a_node():
    assert search(lambda s: {*Source, "both"}).run()["_path"] == ["pick", "web", "files", "rank", "answer"]


def test_one_unknown_label_fails_the_router_and_starts_no_branch():
    result = searching.run({"where": ["web", "fiels"]})
    assert result["_path"] == ["pick"] and "returned 'fiels'" in result["errors"]["pick"]


def test_the_kit_stubs_a_renamed_subgraph_and_crashes_all_three():
    stubs = {"left": {"left_best": "stub", "log": Replace([])}, "right/search": {"hits": ["a"]}}
    assert own(run_graph(compare, TOPICS, stubs=stubs)) == TOPICS | {"left_best": "stub", "right_best": "a", "log": []}
    assert crash_test(nested, {"out": "2026-03-01"}).crashes
    assert crash_test(search(lambda s: set(Source))).crashes
