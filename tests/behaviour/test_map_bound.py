"""The maps and subgraphs of a run share one bound on its tasks."""

from collections import Counter

import pytest

from tests.behaviour.bench import Bench
from wavegraph import START, Graph
from wavegraph.model import facts
from wavegraph.model.asks import Question


def nested(**options):
    inner = Graph("inner").map("pages", str, over="doc", key="out", **options).edge(START, "pages")
    return (
        Graph("outer").map("docs", inner, over="docs", key="all", item_key="doc", result_key="out").edge(START, "docs")
    )


def finish(bench):
    """Returns the most tasks that were out at once."""
    most = 0
    while bench.tasks:
        most = max(most, len(bench.tasks))
        task = next(iter(bench.tasks.values()))
        bench.succeed(task, {"": task.item} if task.item is not None else {task.node: 1})
    return most


@pytest.mark.parametrize(("outer", "inner"), [(12, 12), (2, 40), (40, 2)])
def test_nested_maps_do_not_multiply_their_windows(outer, inner):
    bench = Bench(nested(), {"docs": [[0] * inner] * outer}, window=10)

    assert 10 <= finish(bench) <= 11
    assert bench.result["all"] == [list(range(inner))] * outer


def test_the_bound_is_never_below_a_declared_concurrency():
    bench = Bench(nested(concurrency=25), {"docs": [[0] * 30] * 3}, window=10)

    assert len(bench.tasks) == 25


def two_maps():
    return Graph("g").map("a", str, over="xs", key="a").map("b", str, over="xs", key="b").edge(START, "a", "b")


def test_maps_side_by_side_take_turns():
    bench = Bench(two_maps(), {"xs": [0] * 100}, window=10)
    for _ in range(40):
        bench.succeed(next(iter(bench.tasks.values())), {"": 0})

    assert Counter(task.node for task in bench.tasks.values()) == {"a": 5, "b": 5}


@pytest.mark.parametrize(("concurrency", "share"), [(3, 3), (None, 5)])
def test_a_map_keeps_its_share_beside_one_whose_items_do_not_end(concurrency, share):
    graph = Graph("g").map("stuck", str, over="xs", key="a").edge(START, "stuck", "quick")
    bench = Bench(graph.map("quick", str, over="xs", key="b", concurrency=concurrency), {"xs": [0] * 100}, window=10)
    for _ in range(40):
        bench.succeed(next(task for task in bench.tasks.values() if task.node == "quick"), {"": 0})

    assert Counter(task.node for task in bench.tasks.values()) == {"quick": share, "stuck": 10 - share}


def test_items_that_wait_do_not_count():
    bench = Bench(two_maps(), {"xs": [0] * 10}, window=10)
    while bench.tasks:
        task = next(iter(bench.tasks.values()))
        bench.tell(bench.report(task, facts.Asked, asks=[Question(f"q{task.id}", "Go on?")]))

    assert (bench.result["_status"], len(bench.result["_interrupts"])) == ("paused", 20)


def test_a_run_that_is_cancelled_while_its_maps_are_held_back_goes_on_after_a_retry():
    bench = Bench(nested(), {"docs": [[0] * 8] * 4}, window=10)
    bench.tell(facts.Cancelled())
    assert not bench.tasks

    bench.resume()

    assert finish(bench) <= 12
    assert bench.result["all"] == [list(range(8))] * 4


def wide(width, fn=dict):
    """One node, and then a wave of that many."""
    graph = Graph("wide").node("first", fn).edge(START, "first")
    for number in range(width):
        graph.node(f"n{number}", fn).edge("first", f"n{number}")
    return graph


def mapped(inner):
    return Graph("g").map("each", inner, over="xs", key="ys", item_key="x", result_key="n0").edge(START, "each")


@pytest.mark.parametrize("width", [3, 12])
def test_the_waves_of_mapped_subgraphs_pass_the_bound_by_one_wave_at_most(width):
    bench = Bench(mapped(wide(width)), {"xs": [0] * 12}, window=10)

    assert 10 <= finish(bench) < 10 + width
    assert bench.result["ys"] == [1] * 12


def test_subgraphs_that_open_in_one_step_share_the_bound():
    inner = Graph("inner").edge(START, *"abcdef")
    for name in "abcdef":
        inner.node(name, dict)
    graph = Graph("g")
    for number in range(8):
        graph.node(f"s{number}", inner).edge(START, f"s{number}")
    bench, ended = Bench(graph, window=10), 0
    while bench.tasks:
        assert len(bench.tasks) < 10 + 6
        bench.succeed(next(iter(bench.tasks.values())))
        ended += 1

    assert (bench.result["_status"], ended) == ("done", 48)


def test_a_plain_wave_is_never_held_back_and_needs_no_feature():
    bench = Bench(wide(30), window=10)

    assert finish(bench) == 30
    assert bench.record.run.features == []


def test_no_wave_is_held_back_while_a_process_would_lose_track_of_it():
    bench = Bench(mapped(wide(6)), {"xs": [0] * 12}, window=10, features=())

    assert finish(bench) == 60
    assert bench.record.run.features == []


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_waves_that_are_held_back_open_after_a_resume(is_cancelled):
    bench = Bench(mapped(wide(6)), {"xs": [0] * 12}, window=10)
    for task in list(bench.tasks.values()):
        bench.succeed(task)
    assert bench.record.run.features == ["held_waves"]
    if is_cancelled:
        bench.tell(facts.Cancelled())

    bench.resume(turns=is_cancelled)

    assert finish(bench) < 10 + 6
    assert bench.result["ys"] == [1] * 12


def test_a_run_in_one_process_holds_waves_back_too(monkeypatch, tmp_path):
    monkeypatch.setattr("wavegraph.local.opened_run._WINDOW", 4)
    graph = mapped(wide(3, fn=lambda state, ctx: {ctx.node: 1}))

    assert graph.run({"xs": [0] * 8}, checkpoint=tmp_path / "run.json")["ys"] == [1] * 8
    assert "held_waves" in (tmp_path / "run.json").read_text()
