"""A real worker is killed after each journal write in turn."""

import json
import os
import signal
import threading

import pytest
from pydantic_ai import Agent, RunContext

from tests.agents.scripts import call, counts, echo_results, graph_of, scripted, standing_stream, texts
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import START, Graph, NodeStartEvent
from wavegraph.model.facts import Journalled
from wavegraph.nodes.context import Execution


def look(ctx: RunContext, what: str):
    ctx.deps.note(f"look-{what}")
    return f"look-{what}"


async def delegate(ctx: RunContext):
    answer = await helper.run(str(ctx.deps), deps=ctx.deps)
    ctx.deps.note("delegate")
    return f"delegate: {answer.output}"


# Each call says its own name first, which is how a journal write is matched to it.
helper = Agent(scripted("inner", ["inner-0", call("look", what="in")], "inner-1"), tools=[look])
first_turn = ["outer-0", call("look", what="a"), call("delegate"), call("look", what="b")]
last_turn = lambda *seen: f"outer-2: {echo_results(*seen)}"  # noqa: E731
agent = Agent(scripted("outer", first_turn, ["outer-1", call("look", what="c")], last_turn), tools=[look, delegate])
CALLS = ["outer-0", "look-a", "look-b", "inner-0", "look-in", "inner-1", "delegate", "outer-1", "look-c", "outer-2"]
FIRST_TURN = {"look-a", "look-b", "inner-0", "look-in", "inner-1", "delegate"}

middle = Graph("middle").node("down", graph_of("bottom", agent)).edge(START, "down")
deep = Graph("deep").node("mid", middle).edge(START, "mid")

plain_report, one_at_a_time = Execution.report, threading.Lock()


async def report_and_perhaps_die(execution, report, values):
    """It blocks the loop, so that no other write is under way when the process dies."""
    with one_at_a_time:
        plain_report(execution, report, values)
        if isinstance(report, Journalled):
            state = {key: json.loads(text) for key, text in execution.inputs.state.items()}
            entry = json.loads(values.get(report.value, report.value))["value"]
            said = entry["parts"][0]["content"] if "parts" in entry else entry["result"]["return_value"]
            if Ledger.of(state).note("writes", said.split(":")[0]) == state["die_after"]:
                os.kill(os.getpid(), signal.SIGKILL)


if os.environ.get("DIE_AFTER_WRITES"):
    Execution.areport = report_and_perhaps_die


def submit(cluster, folder, die_after):
    folder.mkdir()
    return Ledger(folder), cluster.client.submit(deep, {"ledger": str(folder), "die_after": die_after})


def check(ledger, run, die_after):
    assert run.result(PATIENCE)["answer"] == "outer-2: look-c"
    writes, made = ledger.notes("writes"), counts(ledger)
    assert sorted(writes) == sorted(CALLS)
    # Only calls that ran beside the last one to be journalled can have been in flight.
    in_flight = FIRST_TURN - set(writes[:die_after]) if writes[die_after - 1] in FIRST_TURN else set()
    assert {name for name in CALLS if made[name] != 1} <= in_flight

    events = list(run.events())
    assert sum(isinstance(event, NodeStartEvent) and event.node == "ask" for event in events) == 2
    assert (events[-1].usage.model_calls, events[-1].usage.tool_calls) == (5, 5)
    stream = standing_stream(events)
    assert texts(stream) == ["outer-0", "inner-0", "inner-1", "outer-1", "outer-2: look-c"]
    assert [sum(data["type"] == kind for data in stream) for kind in ("tool_call", "tool_result")] == [5, 5]


@pytest.fixture
def deadly(cluster):
    cluster.env |= {"DIE_AFTER_WRITES": "1", "WAVEGRAPH_LEASE_SECONDS": "3"}
    cluster.coordinator(wait=False)
    return cluster


def test_every_recorded_call_is_made_once_whichever_write_the_process_dies_after(deadly, tmp_path):
    deadly.worker(__name__, concurrency=3)

    runs = {n: submit(deadly, tmp_path / str(n), n) for n in range(1, len(CALLS) + 1)}

    for die_after, (ledger, run) in runs.items():
        check(ledger, run, die_after)


def test_another_worker_carries_on_inside_the_inner_agent(deadly, tmp_path):
    first = deadly.worker(__name__, pool="threads")
    ledger, run = submit(deadly, tmp_path / "run", 5)
    assert first.wait() == -signal.SIGKILL

    deadly.worker(__name__, pool="threads")

    check(ledger, run, 5)
