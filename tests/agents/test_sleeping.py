"""Tools that sleep."""

from types import SimpleNamespace

from pydantic_ai import Agent, RunContext

from tests.agents.scripts import call, counts, echo_results, scripted
from tests.support.ledger import Ledger
from wavegraph import START, Graph, request_human_input
from wavegraph.agents import Loop
from wavegraph.testing import run_graph

DAY = 86_400


def nap(run: RunContext, days: int):
    run.deps.ctx.sleep(days * DAY)
    run.deps.ledger.note(f"woke-{days}")
    return f"slept {days}"


async def ask(run: RunContext):
    return request_human_input("Well?")


def quick(run: RunContext):
    run.deps.ledger.note("quick")
    return "quick"


def deps(state, ctx):
    return SimpleNamespace(ctx=ctx, ledger=Ledger.of(state))


def test_parallel_tools_sleep_at_the_same_time_and_beside_a_question(ledger):
    turn = [call("nap", days=3), call("nap", days=5), call("ask"), call("quick")]
    agent = Agent(scripted("m", turn, echo_results), tools=[nap, ask, quick])
    graph = Graph("g").node("agent", Loop(agent).as_node("{ledger}", key="said", deps=deps)).edge(START, "agent")

    result = run_graph(graph, {"ledger": str(ledger)}, answers={"agent": "yes"})

    assert result["said"] == "quick | slept 3 | slept 5 | yes" and result["_ms"] // (DAY * 1000) == 5
    assert counts(ledger) == dict.fromkeys(["m-0", "m-1", "quick", "woke-3", "woke-5"], 1)
