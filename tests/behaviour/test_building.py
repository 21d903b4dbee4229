"""What the builder accepts, and how it refuses the rest."""

import subprocess
import sys
from enum import Enum
from functools import partial

import pytest

from tests.behaviour.sketches import alone
from wavegraph import END, START, Graph, GraphError, GraphNode, Node
from wavegraph.graph.builder import program_of


def nothing(state):
    pass


def sound():
    return Graph("g").node("write", nothing).edge(START, "write")


def containing_itself():
    graph = sound()
    return graph.node("inner", graph)


@pytest.mark.parametrize(
    ("graph", "problem"),
    [
        (Graph("g").node("a"), "no edge leaves START"),
        (sound().edge("write", "wriet"), "names 'wriet', which is no node. Did you mean 'write'?"),
        (sound().edge("write", "end"), "Did you mean 'END'?"),
        (sound().edge("write"), "has no target"),
        (sound().edge("write", ["write"]), "needs a node's name, not list"),
        (sound().edge(END, "write"), "runs the wrong way"),
        (sound().edge(START, "write", back=True).edge(START, "write", back=False), "both back=True and back=False"),
        (sound().node("write"), "'write' is declared 2 times"),
        (sound().node("_mine"), "cannot start with '_'"),
        (sound().node(END), "that name is taken"),
        (sound().node(""), "not empty"),
        (sound().node(nothing), "a node's name must be a string"),
        (sound().node("n" * 201), "the limit is 200 (WAVEGRAPH_MAX_ID_LENGTH)"),
        (sound().node("a", "text"), "expected a function, not str"),
        (sound().node("a", lambda: None), "must take (state)"),
        (sound().node("a", lambda state, context: None), "may take ctx"),
        (sound().node("a", nothing, Node(nothing)), "is given 2 functions"),
        (sound().node("a", retrys=1), "no option 'retrys'. Did you mean 'retries'?"),
        (sound().node("a", retries=-1), "retries must be a whole number from 0"),
        (sound().node("a", max_visits=True), "max_visits must be"),
        (sound().node("a", timeout=float("nan")), "timeout must be"),
        (sound().node("a", retry_on=int), "retry_on must be"),
        (sound().node("a", queue=5), "queue must be"),
        (sound().node("a", join="first"), "join must be one of"),
        (sound().node("a", on_error="writ"), "Did you mean 'write'?"),
        (sound().router("write", len, {1: END}).router("write", len, {1: END}), "has 2 routers"),
        (sound().router("write", len, {1: "nowhere"}), "names 'nowhere'"),
        (sound().router("write", len, {}), "needs a dict of labels"),
        (sound().router("write", len, {1: END, "1": END}), "two labels that read the same"),
        (sound().router(START, len, {1: END}), "START cannot have a router"),
        (sound().ask("a", "Ship {", key="ok"), "no valid template"),
        (sound().ask("a", "Use {_token}?", key="ok"), "cannot hold the private '_token'"),
        (sound().ask("a", "Ship?", key="ok", timeout=0), "timeout must be"),
        (sound().ask("a", "Ship?", key="errors"), "own keys of the state, not 'errors'"),
        (sound().ask("a", "Ship?", key=3), "own keys of the state, not 3"),
        (sound().ask("a", "Ship?", key=None), "needs a key for the answer"),
        (sound().map("a", nothing, over="_items", key="out"), "over must be a public key"),
        (sound().map("a", sound(), over="items", key="out"), "needs item_key"),
        (sound().map("a", nothing, over="items", key="out", concurrency=0), "concurrency must be"),
        (sound().node("inner", Graph("empty")), "node 'inner': no edge leaves START"),
        (containing_itself(), "cannot contain itself"),
        (Graph("g", max_steps=0), "max_steps must be"),
        (Graph("g", state=dict), "state must be a pydantic model"),
        (Graph("g", reducers={"log": "extend"}), "the reducer of 'log' must be one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_that_cannot_run_is_refused(graph, problem):
    with pytest.raises(GraphError) as refusal:
        graph.check()

    assert problem in str(refusal.value)


def test_every_problem_is_reported_before_anything_starts(tmp_path):
    calls = []
    graph = alone("g", calls.append).node("_a").edge("only", "b").node("c", retries="two")

    with pytest.raises(GraphError) as refusal:
        graph.run(checkpoint=tmp_path / "run.json")

    assert str(refusal.value).count("\n  - ") == 3
    assert (calls, list(tmp_path.iterdir())) == ([], [])


def test_check_warns_of_a_node_that_nothing_leads_to():
    assert sound().check() == []
    assert alone("g", sound().node("island")).check() == [
        "in 'only': nothing leads from START to 'island', so it never runs"
    ]


def test_calls_come_in_any_order():
    graph = Graph("g").router("a", lambda state: 1, {1: "b"}).edge(START, "a").edge("b", END).node("b").node("a")

    assert graph.run()["_path"] == ["a", "b"]


def test_a_graph_can_grow_after_it_has_run_and_so_can_its_subgraph():
    inner = sound()
    outer = alone("outer", inner)
    outer.run()

    inner.node("more", lambda state: {"more": True}).edge("write", "more")

    assert outer.run()["more"]


def test_later_options_override_those_of_a_bundle():
    flaky = Node(retries=2, max_visits=9)
    graph = sound().node("a", GraphNode(nothing, retries=1)).node("b", nothing, flaky, max_visits=5).node("c", flaky)

    specs = program_of(graph).topology.specs

    assert [(specs[name].retries, specs[name].max_visits) for name in "abc"] == [(1, 3), (2, 5), (2, 9)]


class Callable:
    async def __call__(self, state, ctx):
        return {"by": ctx.node}

    def __len__(self):
        return 0


@pytest.mark.parametrize(
    "body",
    [
        Callable(),
        Callable().__call__,
        partial(lambda key, state, *, ctx: {key: ctx.node}, "by"),
        lambda state, ctx: Callable()(state, ctx),
        lambda state, name="only": {"by": name},
    ],
)
def test_any_callable_is_a_node(body):
    assert alone("g", body).run()["by"] == "only"


class Verdict(Enum):
    PASS = "pass"


@pytest.mark.parametrize("label", [Verdict.PASS, False, None, 3, "long" * 100])
def test_a_label_is_any_plain_value(label):
    graph = sound().node("next").router("write", lambda state: label, {label: "next", "other": END})

    assert graph.run()["_path"] == ["write", "next"]


def test_importing_loads_no_heavy_library():
    heavy = "{'celery', 'kombu', 'redis', 'fastapi', 'pydantic_ai', 'rich'}"
    code = f"import sys, wavegraph; print(sorted({heavy} & set(sys.modules)))"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
