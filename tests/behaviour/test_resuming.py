"""A checkpoint file: what it holds, a killed process, a mended graph, and files that are refused."""

import json
import sys

import pytest

from tests.behaviour.sketches import alone, waves_of, wire
from tests.support.ledger import Ledger
from tests.support.processes import Process
from tests.support.waiting import wait_for
from wavegraph import CheckpointError, Graph, StateCollision, WavegraphWarning, request_human_input


@pytest.fixture
def file(tmp_path):
    return tmp_path / "not yet there" / "run.json"


def fine(state, ctx):
    return {ctx.node: ctx.visit}


def broken(state):
    raise ConnectionError("no line")


def asking(state):
    return {"answer": request_human_input("Well?")}


def graph_of(edges, name="g", **bodies):
    graph = Graph(name)
    for node, body in bodies.items():
        graph.node(node, body)
    return wire(graph, edges)


def test_the_file_is_readable_json_and_is_written_after_every_wave(file):
    graph = graph_of("START > a > b", a=fine, b=lambda _: {"saw": json.loads(file.read_text())})

    saw = graph.run({"topic": "tides"}, checkpoint=file)["saw"]

    assert (saw["format"], saw["graph"], saw["status"]) == (1, "g", "running")
    assert (saw["state"], saw["path"]) == ({"topic": "tides", "a": 1}, ["a", "b"])
    assert list(file.parent.iterdir()) == [file]


def noted(state, ctx):
    return {ctx.node: Ledger.of(state).note(ctx.node)}


def held(state, ctx):
    ledger = Ledger.of(state)
    charged = ctx.step("charge", ledger.note, "charge")
    ledger.note("held", ctx.idempotency_key)
    ledger.pass_through("go")
    return {"charged": charged}


killable = graph_of(
    "START > first > sibling inner > last",
    first=noted,
    sibling=noted,
    inner=graph_of("START > early > held", early=noted, held=held),
    last=noted,
)
TO_BE_KILLED = f"""
import sys
from {__name__} import killable
killable.run({{"ledger": sys.argv[1]}}, checkpoint=sys.argv[2], trace=True)
"""


def test_a_process_killed_in_mid_wave_repeats_no_finished_node_or_step(file, ledger, tmp_path):
    process = Process([sys.executable, "-c", TO_BE_KILLED, ledger, file], tmp_path / "log")
    try:
        process.wait_for_line("■ sibling")
        wait_for(lambda: ledger.count("held"))
    finally:
        process.kill()
    ledger.open("go")

    result = killable.run(checkpoint=file)

    assert result["_waves"] == waves_of("first | sibling inner | last")
    assert [ledger.count(name) for name in ("first", "sibling", "early", "charge", "held", "last")] == [
        1,
        1,
        1,
        1,
        2,
        1,
    ]
    assert len(set(ledger.notes("held"))) == 1


def test_a_mended_node_gets_its_turn_and_new_nodes_follow_it(file):
    graph_of("START > a > b", a=fine, b=broken).run(checkpoint=file)

    result = graph_of("START > a > b > c", a=broken, b=fine, c=fine).run(checkpoint=file)

    assert (result["_path"], result["b"], result["errors"]) == (["a", "b", "b", "c"], 1, {})


def test_a_mended_subgraph_goes_on_where_it_stopped(file):
    alone("g", graph_of("START > a > b", a=fine, b=broken)).run(checkpoint=file)

    result = alone("g", graph_of("START > a > b > c", a=broken, b=fine, c=fine)).run(checkpoint=file)

    assert (result["a"], result["c"], result["errors"]) == (1, 1, {})


@pytest.mark.parametrize(
    "mended",
    [
        wire(Graph("g").node("a").node("never").node("j", join="any"), "START > a; a never > j"),
        graph_of("START > a > j", a=None, j=None),
    ],
    ids=["another join", "an input less"],
)
def test_readiness_is_worked_out_afresh(file, mended):
    assert graph_of("START > a; a never > j", a=None, never=None, j=None).run(checkpoint=file)["_status"] == "stalled"

    result = mended.run(checkpoint=file)

    assert (result["_status"], result["_path"]) == ("done", ["a", "j"])


@pytest.mark.parametrize("by_router", [False, True])
def test_a_higher_max_visits_releases_the_work_that_was_held_back(file, by_router):
    def loop(max_visits):
        graph = alone("g", fine, max_visits=max_visits)
        return graph.router("only", lambda _: 1, {1: "only"}) if by_router else graph.edge("only", "only")

    loop(1).run(checkpoint=file)

    result = loop(3).run(checkpoint=file)

    assert (result["only"], result["errors"]) == (3, {"only": "max_visits=3 reached"})


def test_a_new_edge_from_a_finished_node_has_not_fired_and_draws_a_warning(file):
    graph_of("START > a > b", a=fine, b=broken).run(checkpoint=file)

    with pytest.warns(WavegraphWarning, match="'a' -> 'new' is new"):
        result = graph_of("START > a > b new", a=fine, b=fine, new=fine).run(checkpoint=file)

    assert result["_path"] == ["a", "b", "b"]


def test_a_collision_is_mended_by_giving_one_node_another_key(file):
    with pytest.raises(StateCollision):
        graph_of("START > a b c", a=fine, b=lambda _: {"a": 2}, c=fine).run(checkpoint=file)

    result = graph_of("START > a b c", a=fine, b=fine, c=broken).run(checkpoint=file)

    assert (result["a"], result["b"], result["c"], result["errors"]) == (1, 1, 1, {})


def test_finished_nodes_may_be_gone_even_from_the_open_wave(file):
    [asked] = graph_of("START > a > b ask", a=fine, b=fine, ask=asking).run(checkpoint=file)["_interrupts"]

    with pytest.warns(WavegraphWarning, match="is new"):
        result = graph_of("START > ask", ask=asking).run(checkpoint=file, answers={asked["id"]: 1})

    assert (result["_status"], result["a"], result["b"], result["answer"]) == ("done", 1, 1, 1)


@pytest.mark.parametrize(
    "before",
    [
        graph_of("START > a gone", a=fine, gone=broken),
        graph_of("START > a gone", a=fine, gone=asking),
        graph_of("START > a > gone; never > gone", a=fine, never=fine, gone=fine),
        wire(Graph("g", max_steps=1).node("a").node("gone"), "START > a > gone"),
    ],
    ids=["due another turn", "paused", "waiting", "pending"],
)
def test_a_graph_without_a_node_that_the_run_still_needs_is_refused(file, before):
    before.run(checkpoint=file)
    text = file.read_text()

    with pytest.raises(CheckpointError, match="still needs 'gone'"):
        graph_of("START > a", a=fine).run(checkpoint=file)

    assert file.read_text() == text


def test_the_input_may_be_repeated_in_any_key_order_and_private_keys_do_not_count(file):
    alone("g", broken).run({"a": 1, "b": 2, "_token": "old"}, checkpoint=file)

    result = alone("g", lambda state: {"got": state["_token"]}).run({"b": 2, "a": 1, "_token": "new"}, checkpoint=file)

    assert result["got"] == "new"


def without(key):
    return lambda text: json.dumps({name: value for name, value in json.loads(text).items() if name != key})


def without_row(name):
    return lambda text: "\n".join(line for line in text.splitlines() if not line.startswith(f'    "{name}"'))


@pytest.mark.parametrize(
    ("name", "state", "damage", "reason"),
    [
        ("other", None, str, "a run of the graph 'g', not of 'other'"),
        ("other", {"n": 2}, str, "a run of the graph 'g', not of 'other'"),
        ("g", {"n": 2}, str, "another input"),
        ("g", {"n": True}, str, "another input"),
        ("g", None, lambda text: text[:200], "not JSON"),
        ("g", None, lambda text: "", "not JSON"),
        ("g", None, lambda text: "[1]", "no checkpoint at all"),
        ("g", None, lambda text: text.replace('"format": 1', '"format": 3'), "Upgrade wavegraph"),
        ("g", None, lambda text: text.replace('"visits":1', '"visits":"x"'), "damaged"),
        ("g", None, without("format"), "no format version"),
        ("g", None, without("state"), "damaged"),
        ("g", None, without_row("run/"), "damaged"),
        ("g", None, without_row("node/0/only"), "damaged"),
        ("g", None, without_row("work/0//only"), "damaged"),
    ],
)
def test_a_file_that_is_damaged_or_of_another_run_is_refused_and_left_as_it_is(file, name, state, damage, reason):
    alone("g", broken).run({"n": 1}, checkpoint=file)
    file.write_text(text := damage(file.read_text()))

    with pytest.raises(CheckpointError, match=reason):
        alone(name, fine).run(state, checkpoint=file)

    assert file.read_text() == text
