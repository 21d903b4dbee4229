"""Races and clocks, as facts told to the engine in a chosen order."""

from itertools import permutations

import pytest

from tests.behaviour.bench import Bench
from tests.behaviour.sketches import alone, of_type, wire
from wavegraph import Graph, GraphEndEvent, NodeErrorEvent
from wavegraph.model import facts
from wavegraph.model.asks import Question


@pytest.mark.parametrize("in_one_step", [False, True])
@pytest.mark.parametrize("order", list(permutations(["done", "cancelled", "failed"])), ids=" ".join)
def test_of_the_last_node_a_cancel_and_the_deadline_the_first_decides(order, in_one_step):
    bench = Bench(alone("g", None), deadline=5)
    bench.now += 5
    happened = {
        "done": bench.report(bench.task("only"), facts.Succeeded, output={"k": "1"}),
        "cancelled": facts.Cancelled(),
        "failed": facts.Woke(timer="run/"),
    }

    for batch in [order] if in_one_step else [[each] for each in order]:
        bench.tell(*map(happened.get, batch))

    assert [event.status for event in of_type(bench.events, GraphEndEvent)] == [order[0]]
    assert ("k" in bench.result, bench.timers) == (order[0] == "done", {})


def test_backoff_doubles_up_to_a_cap_with_jitter_that_differs_by_run():
    def delays():
        bench = Bench(alone("g", None, retries=7, backoff=10))
        for _ in range(7):
            bench.fail(bench.task("only"))
            assert not bench.tasks
            yield bench.wait()

    first, second = list(delays()), list(delays())

    for delay, full in zip(first, [10, 20, 40, 80, 160, 300, 300], strict=True):
        assert full / 2 <= delay <= full
    assert not set(first) & set(second)


def test_a_timeout_counts_from_the_start_and_a_late_result_is_ignored():
    bench = Bench(alone("g", None, timeout=3, retries=1, backoff=0))
    first = bench.task("only")
    assert not bench.timers

    bench.start(first)
    assert bench.wait() == 3
    bench.succeed(first, {"from": "first"})
    bench.wait()
    bench.succeed(bench.task("only"), {"from": "second"})

    assert bench.result["from"] == "second"


def test_a_timer_that_went_off_as_its_node_finished_spares_the_next_visit():
    bench = Bench(wire(Graph("g").node("a", timeout=3), "START > a > a"))
    bench.start(bench.task("a"))
    [timer] = bench.timers
    bench.now += 3
    bench.succeed(bench.task("a"))
    bench.start(bench.task("a"))

    bench.tell(facts.Woke(timer=timer))

    assert of_type(bench.events, NodeErrorEvent) == []


def test_a_deadline_counts_afresh_from_a_retry():
    bench = Bench(alone("g", None), deadline=5)
    assert bench.wait() == 5
    assert (bench.result["_status"], bench.tasks) == ("failed", {})

    bench.resume()

    assert bench.timers == {"run/": bench.now + 5}
    bench.succeed(bench.task("only"))
    assert (bench.result["_status"], bench.result["errors"]) == ("done", {})


def test_a_resume_during_a_backoff_keeps_its_time_and_its_attempt():
    bench = Bench(alone("g", None, retries=1))
    bench.fail(bench.task("only"))
    timers = bench.timers

    bench.resume()

    assert (bench.timers, bench.tasks) == (timers, {})
    bench.wait()
    assert bench.task("only").attempt == 2


def test_lost_leases_pauses_and_attempts_are_counted_apart():
    bench = Bench(alone("g", None))
    for handed_back in (False, True, True, False):
        bench.start(bench.task("only"))
        bench.tell(bench.report(bench.task("only"), facts.Lost, handed_back=handed_back))
    bench.tell(bench.report(bench.task("only"), facts.Asked, asks=[Question("q", "Go on?")]))
    bench.tell(facts.Answered(question="q", value="true"))

    assert (bench.task("only").attempt, bench.task("only").visit) == (1, 1)


@pytest.mark.parametrize("answer_first", [True, False])
def test_of_an_answer_and_its_timeout_the_first_counts(answer_first):
    bench = Bench(alone("g", None))
    bench.tell(bench.report(bench.task("only"), facts.Asked, asks=[Question("q", "Go on?", timeout=9, default="0")]))
    bench.now += 9
    race = [facts.Answered(question="q", value="1"), facts.Woke(timer="question/q")]

    bench.tell(*(race if answer_first else reversed(race)))

    assert [task.answers for task in bench.tasks.values()] == [{"q": "1" if answer_first else "0"}]


def test_a_subgraphs_timeout_stops_all_inside_and_its_next_attempt_goes_on_from_there():
    inner = wire(Graph("inner").node("a").node("b").node("c"), "START > a b c")
    bench = Bench(alone("g", inner, timeout=4, retries=1))
    bench.succeed(bench.task("a"))
    bench.tell(bench.report(bench.task("b"), facts.Asked, asks=[Question("q", "Go on?")]))

    assert bench.wait() == 4
    assert (bench.tasks, bench.record.run.questions) == ({}, [])

    bench.wait()
    assert [task.node for task in bench.tasks.values()] == ["b", "c"]


@pytest.mark.parametrize("body", [abs, alone("inner", None)], ids=["function", "graph"])
def test_what_a_map_writes_grows_no_faster_than_its_items_and_leaves_no_row_behind(body):
    def run(size):
        options = {"item_key": "n", "result_key": "n"} if isinstance(body, Graph) else {}
        graph = wire(Graph("g").map("m", body, over="items", key="out", **options), "START > m")
        bench = Bench(graph, {"items": list(range(size))}, window=10)
        while bench.tasks:
            assert len(bench.tasks) <= 10
            task = next(iter(bench.tasks.values()))
            bench.succeed(task, {} if options else {"": task.item})
        assert bench.result["out"] == list(range(size))
        return bench.written, len(bench.record.rows)

    (small, few_rows), (large, many_rows) = run(30), run(300)

    assert large < 11 * small
    assert few_rows == many_rows


def test_what_a_map_writes_grows_no_faster_than_its_items_when_all_fail_and_get_another_turn():
    def run(size):
        graph = wire(Graph("g").map("m", abs, over="items", key="out"), "START > m")
        bench = Bench(graph, {"items": [0] * size}, window=10)
        while bench.tasks:
            bench.fail(next(iter(bench.tasks.values())))
        bench.resume()
        while bench.tasks:
            bench.succeed(task := next(iter(bench.tasks.values())), {"": task.item})
        assert bench.result["out"] == list(range(size))
        return bench.written, len(bench.record.rows)

    (small, few_rows), (large, many_rows) = run(30), run(300)

    assert large < 11 * small
    assert few_rows == many_rows


def test_a_resume_gives_a_paused_maps_failed_items_their_turn_at_once():
    bench = Bench(wire(Graph("g").map("m", abs, over="items", key="out"), "START > m"), {"items": [1, 2]})
    first, second = bench.tasks.values()
    bench.fail(first)
    bench.tell(bench.report(second, facts.Asked, asks=[Question("q", "Go on?")]))

    bench.resume()

    assert [task.item for task in bench.tasks.values()] == [0]
