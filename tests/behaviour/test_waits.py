"""The rules that all kinds of wait share."""

import re
from itertools import count

from tests.behaviour.bench import Bench
from wavegraph import START, Graph
from wavegraph.model import facts
from wavegraph.model.asks import Question
from wavegraph.model.spans import Span, Trace
from wavegraph.nodes import waiting
from wavegraph.nodes.sleeping import sleep_ask
from wavegraph.testing import run_graph


def test_a_replay_that_meets_another_wait_fails_even_if_the_node_catches_it():
    starts, effects = count(), []

    def fickle(state, ctx):
        try:
            ctx.receive("paid", match=f"key-{next(starts)}", timeout=60)
        except Exception:
            effects.append("went on")
        except BaseException:
            return {"swallowed": True}

    result = run_graph(Graph("g").node("fickle", fickle, retries=3).edge(START, "fickle"))

    assert re.search("called .*key-0.* in an earlier start, and now calls .*key-1", result["errors"]["fickle"])
    assert (effects, next(starts), "swallowed" in result) == ([], 2, False)


def test_a_visit_may_wait_only_so_often(monkeypatch):
    monkeypatch.setattr(waiting, "MOST_WAITS", 3)

    def poll(state, ctx):
        for _ in range(state["times"]):
            ctx.sleep(60)

    graph = Graph("g").node("poll", poll).edge(START, "poll")

    assert run_graph(graph, {"times": 3})["_status"] == "done"
    assert "one visit may wait 3 times" in run_graph(graph, {"times": 4})["errors"]["poll"]


def test_waiting_items_leave_the_runs_bound_to_other_maps():
    graph = Graph("g").edge(START, "naps", "work")
    for name in ("naps", "work"):
        graph.map(name, lambda item: None, over="items", key=name)
    bench = Bench(graph, {"items": list(range(8))}, window=4)

    while naps := [task for task in bench.tasks.values() if task.node == "naps"]:
        bench.tell(*(bench.report(task, facts.Asked, asks=[sleep_ask(task.work, 60, None)]) for task in naps))

    assert [task.node for task in bench.tasks.values()] == ["work"] * 4
    bench.resume()
    assert len(bench.tasks) == 4 and len(bench.timers) == bench.record.run.unattended_waits > 0


def test_a_span_names_each_kind_of_wait_and_nothing_of_its_arguments():
    bench = Bench(Graph("g").node("a").edge(START, "a"))
    bench.record.run.trace = Trace(Span("trace", "root", None, "graph.run", bench.now))
    asks = [sleep_ask("one", 12345, None), sleep_ask("two", 60, None), Question("three", "Secret?")]

    bench.tell(bench.report(bench.task("a"), facts.Asked, asks=asks))

    span = bench.record.work["0//a"].span
    assert [note.name for note in span.notes] == ["sleep", "question"]
    assert "12345" not in repr(span.notes) and "Secret" not in repr(span)
