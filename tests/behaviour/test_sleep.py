"""`ctx.sleep`, in one process and on a cluster."""

import asyncio
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.behaviour.sketches import of_type
from tests.support.waiting import PATIENCE
from wavegraph import END, START, Graph, GraphEndEvent, NodeStartEvent, NodeWaitEndEvent, NodeWaitEvent


def nap(state, ctx):
    began = ctx.step("began", time.time)
    ctx.sleep(0.2)
    ctx.sleep(timedelta(seconds=0.1))
    ctx.sleep(until=datetime.now(UTC) + timedelta(seconds=0.1))
    return {"slept": time.time() - began}


napper = Graph("napper").node("nap", nap).edge(START, "nap")


def test_a_node_starts_again_after_each_sleep_and_the_run_never_pauses(driver):
    result = driver.run(napper)

    assert result["_status"] == "done" and result["slept"] > 0.39
    assert [start.attempt for start in of_type(driver.events, NodeStartEvent)] == [1] * 4
    assert [wait.call for wait in of_type(driver.events, NodeWaitEvent)][:2] == ["ctx.sleep(0.2)", "ctx.sleep(0.1)"]
    assert [end.outcome for end in of_type(driver.events, NodeWaitEndEvent)] == ["timeout"] * 3
    assert [end.status for end in of_type(driver.events, GraphEndEvent)] == ["done"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "either a duration or until="),
        ({"duration": 1, "until": datetime.now(UTC)}, "either a duration or until="),
        ({"duration": "5"}, "seconds or a timedelta, not '5'"),
        ({"duration": True}, "seconds or a timedelta, not True"),
        ({"duration": float("nan")}, "seconds or a timedelta, not nan"),
        ({"duration": float("inf")}, "at most 100 years"),
        ({"duration": datetime.now(UTC)}, "write until="),
        ({"until": datetime(2030, 1, 1)}, "has no time zone"),
        ({"until": date(2030, 1, 1)}, "must be a datetime"),
        ({"until": datetime.max.replace(tzinfo=UTC)}, "at most 100 years"),
    ],
)
def test_a_bad_time_is_refused(arguments, problem):
    graph = Graph("bad").node("nap", lambda state, ctx: ctx.sleep(**arguments)).edge(START, "nap")

    assert problem in graph.run()["errors"]["nap"]


@pytest.mark.parametrize("arguments", [{"duration": 0}, {"duration": -5}, {"until": datetime.min.replace(tzinfo=UTC)}])
def test_a_time_that_has_passed_ends_the_sleep_at_once(arguments):
    graph = Graph("late").node("nap", lambda state, ctx: ctx.sleep(**arguments)).edge(START, "nap")

    assert graph.run()["_status"] == "done"


async def doze(state, ctx):
    async def in_step():
        ctx.sleep(0.01)
        return "woke"

    first = await ctx.astep("first", in_step)
    ctx.sleep(0.01)
    return {"async": await asyncio.gather(ctx.astep("a", in_step), ctx.astep("b", in_step)), "first": first}


def swallow(state, ctx):
    try:
        ctx.sleep(0.01)
    except BaseException:
        return {"swallowed": True}
    return {"swallowed": False}


def slow_router(state, ctx):
    ctx.sleep(0.01)
    return "on"


def item_nap(item, ctx):
    ctx.step("nap", ctx.sleep, 0.01)
    return item * 2


inner = Graph("inner").node("doze", doze).edge(START, "doze")
everywhere = Graph("everywhere").node("inner", inner).node("swallow", swallow).edge(START, "inner", "swallow", "each")
everywhere.map("each", item_nap, over="items", key="doubled", concurrency=2)
everywhere.router("inner", slow_router, {"on": END}).router("swallow", slow_router, {"on": END})


def test_it_works_in_subgraphs_maps_routers_steps_and_async_nodes(driver):
    result = driver.run(everywhere, {"items": [1, 2, 3]})

    assert (result["_status"], result["doubled"], result["swallowed"]) == ("done", [2, 4, 6], False)
    assert (result["first"], result["async"]) == ("woke", ["woke", "woke"])
    waiters = sorted(wait.node for wait in of_type(driver.events, NodeWaitEvent))
    assert waiters == ["doze"] * 4 + ["each"] * 3 + ["inner"] + ["swallow"] * 2


def test_the_command_line_shows_a_sleep(serving):
    done = serving.command("submit", "napper", "--wait")

    assert done.returncode == 0 and "nap waits in ctx.sleep(0.2), until " in done.stderr


def long_nap(state, ctx):
    ctx.sleep(until=datetime.fromtimestamp(state["until"], UTC))
    return {"late": time.time() - state["until"]}


sleeper = Graph("sleeper").node("nap", long_nap).edge(START, "nap")


def test_sleepers_hold_no_slot_and_outlive_every_process(cluster):
    processes = [cluster.coordinator(wait=False), cluster.worker(__name__, pool="threads", concurrency=1)]
    runs = [cluster.client.submit("sleeper", {"until": time.time() + days * 86_400}) for days in (365, 366)]
    for run in runs:
        next(event for event in run.events() if isinstance(event, NodeWaitEvent))
    runs.append(short := cluster.client.submit("sleeper", {"until": time.time() + 1}))
    next(event for event in short.events() if isinstance(event, NodeWaitEvent))

    for process in processes:
        process.kill()
    cluster.coordinator(wait=False)
    cluster.worker(__name__, pool="threads", concurrency=1, wait=False)

    assert short.result(PATIENCE)["late"] >= 0
    assert [run.status() for run in runs] == ["running", "running", "done"]
