"""Tools that call the user's Celery tasks."""

from pydantic_ai import Agent, RunContext

from tests.agents.scripts import call, counts, echo_results, scripted
from tests.celery_tasks.conftest import Shop
from wavegraph import START, Graph, NodeWaitEvent
from wavegraph.agents import Loop


def test_parallel_tools_each_send_their_task_once_and_wait_together(ledger):
    shop, sent_by_then = Shop(), []

    def add(run: RunContext, a: int):
        return run.deps.task(shop.add.s(a, 1))

    def finish(event):
        if isinstance(event, NodeWaitEvent):
            sent_by_then.append(len(shop.sent))
            shop.app.backend.mark_as_done(event.call.partition("[")[2].partition("]")[0], len(sent_by_then))

    agent = Agent(scripted("m", [call("add", a=1), call("add", a=2)], echo_results), tools=[add])
    node = Loop(agent).as_node("{ledger}", key="said", deps=lambda state, ctx: ctx)

    result = Graph("g").node("agent", node).edge(START, "agent").run({"ledger": str(ledger)}, plugins=[finish])

    assert result["said"] == "1 | 2" and counts(ledger) == {"m-0": 1, "m-1": 1}
    assert sent_by_then == [2, 2] and len(shop.sent) == 2
