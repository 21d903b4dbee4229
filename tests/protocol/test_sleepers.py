"""Sleeping runs on a real Redis, whose clock the test moves by years."""

import io

from tests.protocol.rig import LEASE
from wavegraph import START, ConsoleTrace, Graph
from wavegraph.store.metrics import Metrics

YEAR = 365 * 86_400


def nap(state, ctx):
    ctx.sleep(YEAR)
    return {"rested": True}


def napper(fn=nap, **options):
    return Graph("napper").node("nap", fn, **options).edge(START, "nap")


def settle(rig, run, sends=()):
    """Perform whatever can be done now."""
    sends = [*sends, *rig.advance(run)]
    while sends:
        rig.perform(sends.pop(0))
        sends += rig.advance(run)
    return run


def skip(rig, run, seconds):
    rig.database.time += seconds
    rig.steps.sweep(LEASE)
    return settle(rig, run)


def waits_explained(run):
    return [each for each in run.explain().findings if each.kind == "wait"]


def test_explain_and_the_console_say_what_sleeps_and_until_when(rig):
    graph = Graph("g").node("inner", napper()).map("each", lambda n, ctx: ctx.sleep(n), over="ns", key="out")
    run = settle(rig, rig.submit(graph.edge(START, "inner", "each"), {"ns": [9_000, 7_200, 9_000, 9_000]}, run_id="r"))
    skip(rig, run, 3_600)

    items, inner = waits_explained(run)

    assert run.explain().headline == "Run 'r' of 'g' is waiting in wave 1."
    assert (items.count, items.nodes[0], inner.nodes) == (4, "each[1]", ["inner/nap"])
    assert items.text == (
        "4 items of 'each' are waiting. 'each[1]' has waited in ctx.sleep(7200) for 60 min (since 03:33:20Z). "
        "It wakes in 60 min (at 05:33:20Z)."
    )
    assert inner.text.endswith("It wakes in 365 days (at 2034-05-18 03:33:20Z).")
    assert run.interrupts() == [] and Metrics(rig.database).open_questions() == 0
    trace = ConsoleTrace(shown := io.StringIO())
    for event in rig.events(run, "node_wait"):
        trace(event)
    assert "inner/nap waits in ctx.sleep(31536000), until 2034-05-18 03:33:20Z" in shown.getvalue()
    assert shown.getvalue().count("each[") == 3


def test_a_year_of_sleep_is_in_no_histogram(rig):
    graph = Graph("g").node("inner", napper()).node("after").edge(START, "inner").edge("inner", "after")
    run = skip(rig, settle(rig, rig.submit(graph)), YEAR)

    [tally] = Metrics(rig.database).tallies()

    assert run.status() == "done" and tally.subjects("node") == ["after"]
    assert tally.histogram("wave")[0][-1] == ("+Inf", 1) and tally.histogram("wave")[1] < 1
