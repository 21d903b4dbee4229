"""An agent's journal in each kind of store."""

import asyncio

import pytest
from pydantic_ai import Agent, RunContext, Tool

from tests.agents.scripts import call, counts, echo_results, graph_of, scripted
from wavegraph import Runner
from wavegraph.checkpoints import MemoryCheckpointer

AWKWARD = ["\0", 2**70]


def look(ctx: RunContext):
    ctx.deps.note("look")
    return AWKWARD


def pay(ctx: RunContext):
    if ctx.deps.note("pay") == 1:
        raise ConnectionError("no line")
    return "paid"


model = scripted("m", [call("look"), call("pay")], echo_results)
graph = graph_of("saved", Agent(model, tools=[look, Tool(pay, requires_approval=True)]))


@pytest.mark.parametrize("kind", ["memory", "file", "redis", "postgres", "s3"])
def test_a_loop_goes_on_from_its_call_after_a_pause_and_after_a_failure(kind, url_of, thread, ledger):
    store = MemoryCheckpointer() if kind == "memory" else url_of(kind)

    paused = asyncio.run(Runner.arun_graph(graph, {"ledger": str(ledger)}, store, thread))
    failed = asyncio.run(Runner.arun_graph_from_checkpoint(store, thread, True, graph=graph))
    done = asyncio.run(Runner.arun_graph_from_checkpoint(store, thread, graph=graph))

    assert (paused["_status"], failed["_status"]) == ("paused", "failed")
    assert done["answer"] == f"{AWKWARD} | paid"
    assert counts(ledger) == {"m-0": 1, "look": 1, "pay": 2, "m-1": 1}
