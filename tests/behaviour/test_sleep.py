"""`ctx.sleep`, in one process and on a cluster."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.behaviour.sketches import of_type
from wavegraph import START, Graph, GraphEndEvent, NodeStartEvent, NodeWaitEndEvent, NodeWaitEvent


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
