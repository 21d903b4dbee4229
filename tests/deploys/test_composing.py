"""The format of a run that composes graphs, and its move to a version with other names."""

import pytest

from tests.behaviour.sketches import wire
from wavegraph import Graph, Replace, StateCollision, request_human_input


def format_of(rig, run):
    return rig.redis.hmget(rig.key("run", run._uid), "format", "features")


@pytest.mark.parametrize(
    ("output", "label", "expected"),
    [
        ({"log": [1], "plain": Replace(1)}, "on", ["1", None]),
        ({"log": Replace([])}, "on", ["2", "composition"]),
        ({}, ["on"], ["2", "composition"]),
    ],
)
def test_a_run_needs_the_feature_only_once_it_has_used_it(rig, output, label, expected):
    g = Graph("g", reducers={"log": "append"}).node("a", lambda state: output).node("b")
    run = rig.submit(wire(g, "START > a").router("a", lambda state: label, {"on": "b"}))
    assert format_of(rig, run) == ["1", None]
    assert (rig.finish(run)["_path"], format_of(rig, run)) == (["a", "b"], expected)


def test_a_subgraph_that_has_begun_takes_the_new_inputs_and_outputs(rig):
    def graph(**names):
        inner = Graph("inner").node("ask", lambda s: {"seen": [request_human_input("?"), s["topic"], s.get("tone")]})
        return wire(Graph("g").node("a", wire(inner, "START > ask"), **names), "START > a")

    old = rig.serve(graph(inputs={"topic": "first"}, outputs={"seen": "old"}))
    run = rig.paused(graph(inputs={"topic": "first"}, outputs={"seen": "old"}), {"first": 1, "second": 2, "style": 3})
    new = rig.deploy(graph(inputs={"topic": "second", "tone": "style"}, outputs={"seen": "new"}))
    rig.live()
    run.answer(run.interrupts()[0].id, "yes")

    result = rig.finish(run)
    assert (rig.moves(run), result["new"], "old" in result) == ([(old, new)], ["yes", 1, 3], False)


def test_a_replace_that_collided_is_explained_and_a_retry_takes_the_fix(rig):
    def graph(write):
        g = Graph("g", reducers={"log": "append"}).node("a", lambda s: {"log": [1]}).node("b", lambda s: {"log": write})
        return wire(g, "START > a b")

    run = rig.submit(graph(Replace([2])), {"log": [0]})
    with pytest.raises(StateCollision):
        rig.finish(run)
    assert "so that the Replace comes in a later wave" in str(run.explain())

    rig.publish(graph([2]))
    run.retry()
    assert rig.finish(run)["log"] == [0, 1, 2]
