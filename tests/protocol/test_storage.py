"""What a run stores and reads grows with its state, and no value passes the limit."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings, strategies as st

from wavegraph import END, START, Graph, engine, request_human_input
from wavegraph.graph.builder import program_of
from wavegraph.model.formats import SEGMENTS
from wavegraph.store.leases import Leases
from wavegraph.store.members import Member
from wavegraph.store.records import StoredRows
from wavegraph.values.encoding import dumps
from wavegraph.values.record import Record
from wavegraph.values.reducers import combine
from wavegraph.values.segments import Segments, joined_size
from wavegraph_workers import inputs

UPGRADED = [Member("worker", features=[SEGMENTS])]


def chat(reducer="append", *, asks=False, size=1_000, keys=None, undo=None):
    def turn(state):
        number = state.get("turns", 0)
        text = f"{number} {request_human_input('More?') if asks else ''}".ljust(size, "x")
        return {"log": [text] if reducer == "append" else {str(number % (keys or 10**9)): text}, "turns": number + 1}

    graph = Graph("chat", max_steps=10**6, reducers={"log": reducer}).node("turn", turn, max_visits=10**6, undo=undo)
    return graph.edge(START, "turn").router("turn", lambda s: s["turns"] < s["n"], {True: "turn", False: END})


def play(rig, graph, state, members=UPGRADED):
    rig.coordinator.note_members(members)
    run = rig.submit(graph, state)
    while rig.finish(run)["_status"] == "paused":
        run.answer(run.interrupts()[0].id, "yes")
    return run


def stored_bytes(rig, run):
    return sum(rig.redis.memory_usage(key, samples=0) for key in rig.redis.keys(rig.key("run", run._uid) + "*"))


@pytest.mark.parametrize(
    ("graph", "turns"),
    [(chat(), 400), (chat("merge"), 400), (chat(asks=True, size=2_000), 200)],
    ids=["append", "merge", "pauses"],
)
def test_stored_bytes_grow_with_what_was_added(rig, graph, turns):
    run = play(rig, graph, {"n": turns})

    assert len(run.result(0)["log"]) == turns
    assert stored_bytes(rig, run) < 4e6
    assert len(run.export()) < 1e6
    *_, end = rig.client._cluster.runs.events(run._uid, run.summary().seq - 1).events
    assert (end.waves, set(end.state)) == ([["turn"]] * turns, {"n", "turns", "log"})


def test_a_checkpoint_grows_with_what_was_added(tmp_path):
    graph, path = chat(asks=True, size=10_000), tmp_path / "run.json"
    result = graph.run({"n": 40}, checkpoint=path)
    while result["_status"] == "paused":
        result = graph.run(checkpoint=path, answers={result["_interrupts"][0]["id"]: "yes"})

    assert path.stat().st_size < 2 * len(dumps(result["log"]))


def test_the_states_that_undos_need_share_their_additions_in_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("wavegraph.local.pruner._LEAST_BYTES", 0)
    path, undone = tmp_path / "run.json", []
    graph = chat(asks=True, size=10_000, undo=lambda state: undone.append(len(state.get("log", ()))))
    result = graph.run({"n": 99}, checkpoint=path)
    for _ in range(12):
        result = graph.run(checkpoint=path, answers={result["_interrupts"][0]["id"]: "yes"})
    assert path.stat().st_size < 3 * len(dumps(result["log"]))

    edited = json.loads(path.read_text())
    edited["state"] |= {"log": ["edited"], "n": "no number"}  # which fails the router
    path.write_text(json.dumps(edited))
    result = graph.run(checkpoint=path, answers={result["_interrupts"][0]["id"]: "yes"})

    assert (result["log"][0], undone[1:]) == ("edited", list(range(12, 0, -1)))


def test_the_states_that_undos_need_share_their_additions_in_an_export(rig, tmp_path):
    graph = chat(size=10_000, undo=lambda state: None)
    run = play(rig, graph, {"n": 20})
    (path := tmp_path / "run.json").write_text(run.export())

    assert graph.run(checkpoint=path)["log"] == run.result(0)["log"]
    assert path.stat().st_size < 3 * len(dumps(run.result(0)["log"]))


@pytest.mark.parametrize("graph", [chat(), chat("merge"), chat("merge", keys=6)], ids=["append", "merge", "overwrite"])
def test_a_reader_cannot_tell_segments_from_whole_values(rig, graph, tmp_path):
    def seen(run):
        fork = run.fork(15, {"n": 17})
        events = [each.model_dump(exclude={"run_id", "time", "ms"}) for each in run.events()]
        history = [(wave.wrote, wave.changes) for wave in run.history()]
        states = [run.state(wave) for wave in range(21)]
        run.delete()
        forked = rig.finish(fork)["log"]
        (path := tmp_path / f"{fork.id}.json").write_text(fork.export())
        return json.dumps([events, history, states, forked, graph.run(checkpoint=path)["log"]], default=str)

    whole = play(rig, graph, {"n": 20}, members=[*UPGRADED, Member("worker")])
    assert rig.redis.hget(rig.key("run", whole._uid), "format") == "1", "a process of the last release is alive"
    expected = seen(whole)
    segmented = play(rig, graph, {"n": 20})
    assert rig.redis.hmget(rig.key("run", segmented._uid), "format", "features") == ["2", SEGMENTS]

    assert seen(segmented) == expected


def test_what_a_subgraph_appends_reaches_its_parent_once(rig):
    outer = Graph("outer", reducers={"log": "append"}).node("inner", chat()).edge(START, "inner")
    state = {"n": 12, "log": ["y" * 5_000]}

    assert play(rig, outer, state).result(0)["log"] == outer.run(state)["log"]


def test_a_late_wave_moves_no_more_bytes_than_an_early_one(own_rig):
    rig, moved = own_rig, []
    rig.coordinator.note_members(UPGRADED)
    run, send = rig.start(chat(), {"n": 200})
    reader = inputs.InputReader(rig.database, Leases(rig.database, "worker", 10))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs.InputReader, "inputs", lambda _, *arguments, read=reader.inputs: read(*arguments))
        for _ in range(199):
            rig.perform(send)
            [send] = rig.advance(run)
            moved.append(sum(map(rig.redis.info("stats").get, ["total_net_input_bytes", "total_net_output_bytes"])))

    assert moved[190] - moved[170] < 1.25 * (moved[40] - moved[20])


@settings(max_examples=50)
@given(st.lists(st.lists(st.dictionaries(st.sampled_from("abcdef"), st.text(), max_size=2), max_size=30), max_size=6))
@pytest.mark.parametrize("reducer", ["append", "merge"])
def test_segments_give_what_the_reducer_does(reducer, waves):
    shape = dict if reducer == "merge" else lambda entries: list(entries.values())
    record, expected = Record(), shape({"base": "x"})
    root = Segments(reducer, [(0, record.put(expected))])
    for additions in ([shape(each) for each in wave] for wave in waves):
        size = joined_size([len(dumps(each)) for each in (expected, *additions)])
        ref = record.put_segments(root, [record.put(each) for each in additions], size)
        root, expected = record.segments(ref), combine(reducer, [expected, *additions])

        assert record.text(ref) == dumps(expected)
        assert record.size(ref) == len(dumps(expected)) or reducer == "merge"


def limit_to(rig, most_bytes):
    rig.coordinator.options = replace(rig.coordinator.options, max_value_bytes=most_bytes)


def test_a_map_fails_if_its_list_of_errors_passes_the_limit(rig):
    limit_to(rig, 100)
    graph = Graph("big").map("m", lambda item: 1 / item, over="xs", key="ys", tolerate=3, errors_key="bad")
    run = rig.submit(graph.edge(START, "m"), {"xs": [0, 1, 0]})

    assert rig.finish(run)["errors"] == {
        "m": "InvalidInput: the errors of 2 of the 3 items of 'm' take 115 bytes as JSON, "
        "and the limit is 100 (WAVEGRAPH_MAX_VALUE_BYTES). "
        "Store a file or a large value with ctx.put or client.put, and pass the Blob"
    }
    limit_to(rig, 115)
    run.retry()
    assert len(dumps(rig.finish(run)["bad"])) == 115


def test_a_map_fails_as_soon_as_its_results_pass_the_limit_and_nobody_reads_them(rig, monkeypatch):
    limit_to(rig, 2_500)
    graph = Graph("big").map("m", lambda item: str(item) * 1_000, over="xs", key="ys").edge(START, "m")
    run, *sends = rig.start(graph, {"xs": [1, 2, 3, 4, 5]})
    slow = rig.claim(sends.pop())
    for send in sends[:3]:
        rig.perform(send)
    monkeypatch.setattr("wavegraph.store.records.StoredRows.values", lambda _, refs: pytest.fail(f"read {refs}"))

    rig.advance(run)

    monkeypatch.undo()
    assert run.result(0)["errors"] == {
        "m": "InvalidInput: the results of 3 of the 5 items of 'm' already take 3,010 bytes as JSON, "
        "and the limit is 2,500 (WAVEGRAPH_MAX_VALUE_BYTES). "
        "Store a file or a large value with ctx.put or client.put, and pass the Blob"
    }
    assert not slow.renew()
    run.retry()
    assert (rig.advance(run), run.status()) == ([], "failed")
    limit_to(rig, 5_016)
    run.retry()
    assert len(dumps(rig.finish(run)["ys"])) == 5_016


@pytest.mark.parametrize(
    ("reducer", "outputs", "failed"),
    [
        ("append", [["a" * 1_000], ["b" * 1_000], ["c" * 1_000]], ["n2"]),
        ("merge", [{"a": "a" * 1_000}, {"b": "b" * 1_000}, {"c": "c" * 1_000}], ["n2"]),
        ("merge", [{"a": "a" * 1_000}, {"b": "b" * 1_000}, {"a": "c" * 1_000}], []),
    ],
)
def test_the_node_that_takes_a_reduced_key_past_the_limit_fails(rig, reducer, outputs, failed):
    limit_to(rig, 2_500)
    graph = Graph("wide", reducers={"log": reducer})
    for number, output in enumerate(outputs):
        graph.node(f"n{number}", lambda state, output=output: {"log": output}).edge(START, f"n{number}")

    result = rig.finish(*rig.start(graph))

    assert list(result["errors"]) == failed
    assert all("'log' would take 3,0" in each and "MAX_VALUE_BYTES" in each for each in result["errors"].values())
    assert len(result["log"]) == 2


@pytest.mark.parametrize(("reducer", "reads"), [("append", 2), ("merge", 10)])
def test_a_coordinator_keeps_no_output_that_a_reduced_key_has_no_room_for(rig, monkeypatch, reducer, reads):
    """A merge has to be read, because its entries may overwrite others."""

    def add(state, ctx):
        return {"log": [ctx.node * 500] if reducer == "append" else {ctx.node: ctx.node * 500}}

    limit_to(rig, 2_500)
    graph = Graph("wide", reducers={"log": reducer})
    for number in range(10):
        graph.node(f"n{number}", add).edge(START, f"n{number}")
    run, *sends = rig.start(graph)
    for send in sends:
        rig.perform(send)
    read, values = [], StoredRows.values
    monkeypatch.setattr(StoredRows, "values", lambda self, refs: read.extend(refs) or values(self, refs))
    reading = rig.read(run)

    engine.step(program_of(graph).topology, reading.record, reading.facts, reading.now, rig.coordinator.options)

    assert len(read) == reads
    assert len(set(read) & reading.record.values.keys()) == 2
    assert list(reading.record.root.errors) == [f"n{number}" for number in range(2, 10)]


def map_over_segments(rig, calls, *, sibling=None):
    """Start a run whose map, over a list in segments, fails at its second item the first time."""

    def measure(item, ctx):
        calls.append(ctx.item)
        if calls.count(1) == ctx.item == 1:
            raise ConnectionError
        return len(item)

    graph = Graph("pages", reducers={"pages": "append"}).node("add", lambda state: {"pages": ["b"]})
    graph.map("measure", measure, over="pages", key="sizes").node("sibling", lambda state: sibling)
    graph.edge(START, "add").edge("add", "measure", "sibling")
    rig.coordinator.note_members(UPGRADED)
    run, add = rig.start(graph, {"pages": ["a" * 5_000]})
    rig.perform(add)
    return graph, run, rig.advance(run)


def test_a_retried_map_keeps_its_results_if_nothing_was_added_to_its_list(rig):
    _, run, sends = map_over_segments(rig, calls := [], sibling={"pages": []})
    assert rig.finish(run, *sends)["_status"] == "failed"

    run.retry()

    assert (rig.finish(run)["sizes"], sorted(calls)) == ([5_000, 1], [0, 1, 1])


@pytest.mark.parametrize("has_failed", [True, False], ids=["failed", "running"])
def test_an_exported_map_over_segments_keeps_its_results(rig, tmp_path, has_failed):
    graph, run, sends = map_over_segments(rig, calls := [] if has_failed else [1])
    for send in sends if has_failed else sends[:-1]:
        rig.perform(send)
    rig.advance(run)
    (path := tmp_path / "run.json").write_text(run.export())

    assert (graph.run(checkpoint=path)["sizes"], sorted(calls)) == ([5_000, 1], [0, 1, 1])


def test_a_router_that_runs_again_does_not_count_its_nodes_output_twice(rig):
    limit_to(rig, 2_500)
    labels = iter(["unknown", "on"])
    graph = Graph("routed", reducers={"log": "append"}).edge(START, "first")
    graph.node("first", lambda state: {"log": ["a" * 1_500]}).node("second", lambda state: {"log": ["b" * 500]})
    graph.router("first", lambda state: next(labels), {"on": "second"})
    run, *sends = rig.start(graph)
    assert rig.finish(run, *sends)["_status"] == "failed"

    run.retry()

    result = rig.finish(run)
    assert (result["errors"], len(result["log"])) == ({}, 2)
