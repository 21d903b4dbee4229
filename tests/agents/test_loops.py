"""Agent loops on both drivers: resuming, approvals, streaming and cost."""

import asyncio
import json

import psutil
import pytest
from pydantic_ai import Agent, ApprovalRequired, ModelRetry, RunContext, Tool, UsageLimits
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models.function import FunctionModel

from tests.agents.scripts import call, counts, echo_results, graph_of, ledger_in, scripted, standing_stream, texts
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, GraphEndEvent, Limit, NodeEndEvent, NodeStreamEvent, request_human_input
from wavegraph.agents import Loop


def look(ctx: RunContext, what: str):
    ctx.deps.note(f"look-{what}")
    return f"saw {what}"


def flaky(ctx: RunContext):
    if ctx.deps.note("flaky") == 1:
        raise ConnectionError("not now")
    return "steady"


def slow(ctx: RunContext):
    """Still running when its sibling raises or asks."""
    ctx.deps.wait_for_call("flaky")
    ctx.deps.pass_through("slow")
    ctx.deps.note("slow")
    return "late"


async def open_soon(ledger):
    asyncio.get_running_loop().call_later(0.2, ledger.open, "slow")


async def trips(ctx: RunContext):
    await open_soon(ctx.deps)
    return flaky(ctx)


def run(driver, graph, ledger):
    return driver.run(graph, {"ledger": str(ledger)})


def questions(result):
    return {each["question"]: each["id"] for each in result["_interrupts"]}


retried = graph_of(
    "retried",
    Agent(
        scripted("m", ["Looking.", call("look", what="a")], [call("slow"), call("trips")], echo_results),
        tools=[look, slow, trips],
    ),
    retries=1,
)


def test_a_retry_repeats_only_the_tool_that_raised_and_its_siblings_finish(driver, ledger):
    result = run(driver, retried, ledger)

    assert result["answer"] == "late | steady"
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "m-2": 1, "look-a": 1, "slow": 1, "flaky": 2}


def test_nothing_is_streamed_twice_or_declared_void_once_it_is_journalled(driver, ledger):
    run(driver, retried, ledger)

    stream = standing_stream(driver.events)
    assert stream == [event.data for event in driver.events if isinstance(event, NodeStreamEvent)]
    assert texts(stream) == ["Looking.", "late | steady"]
    assert [(data["type"], data["tool"]) for data in stream if "tool" in data] == [
        ("tool_call", "look"),
        ("tool_result", "look"),
        ("tool_call", "slow"),
        ("tool_call", "trips"),
        ("tool_result", "slow"),
        ("tool_result", "trips"),
    ]


helper = Agent(scripted("inner", [call("look", what="in")], [call("flaky")], "found"), tools=[look, flaky])


async def delegate(ctx: RunContext):
    return (await helper.run(str(ctx.deps), deps=ctx.deps, usage=ctx.usage)).output


manager = Agent(scripted("outer", [call("delegate")], echo_results), tools=[delegate])
middle = Graph("middle").node("down", graph_of("bottom", manager)).edge(START, "down")
deep = Graph("deep").node("mid", middle).edge(START, "mid")


def test_an_agent_in_a_tool_two_subgraphs_down_resumes_at_its_own_call_and_counts_once(driver, ledger):
    assert run(driver, deep, ledger)["_status"] == "failed"

    assert driver.retry()["answer"] == "found"
    assert {name for name, count in counts(ledger).items() if count != 1} == {"flaky"}
    total = driver.events[-1].usage
    assert (total.model_calls, total.tool_calls) == (5, 3)
    assert total.input_tokens > 0 < total.output_tokens
    assert {event.node: event.usage for event in driver.events if isinstance(event, NodeEndEvent)} == dict.fromkeys(
        ["ask", "down", "mid"], total
    )


def test_status_shows_the_usage(serving, ledger):
    handle = serving.client.submit(retried, {"ledger": str(ledger)})
    handle.result(PATIENCE)

    usage = json.loads(serving.command("status", handle.id, "--json").stdout)["usage"]

    assert usage["nodes"] == {"ask": usage["total"]}
    assert (usage["total"]["model_calls"], usage["total"]["tool_calls"]) == (3, 3)


def picky(name):
    """Its model's first try at the second turn is no good."""
    second = lambda ledger, _: "bad" if ledger.count(f"{name}-1") == 1 else "good"  # noqa: E731
    agent = Agent(scripted(name, [call("look", what=name)], second), tools=[look], retries=0)

    @agent.output_validator
    def check(text):
        if text == "bad":
            raise ModelRetry("try again")
        return text

    return agent


async def consult(ctx: RunContext):
    return (await picky("inner").run(str(ctx.deps), deps=ctx.deps)).output


gives_up = graph_of("gives_up", picky("m"))
inner_gives_up = graph_of("inner_gives_up", Agent(scripted("m", [call("consult")], echo_results), tools=[consult]))


def test_after_the_loop_gave_up_a_retry_gets_a_new_answer_and_keeps_what_came_before(driver, ledger):
    assert "Exceeded" in run(driver, gives_up, ledger)["errors"]["ask"]

    assert driver.retry()["answer"] == "good"
    assert counts(ledger) == {"m-0": 1, "look-m": 1, "m-1": 2}
    assert driver.events[-1].usage.model_calls == 3


def test_an_inner_agent_that_gave_up_costs_the_outer_one_nothing(driver, ledger):
    assert run(driver, inner_gives_up, ledger)["_status"] == "failed"

    assert driver.retry()["answer"] == "good"
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "inner-0": 1, "look-inner": 1, "inner-1": 2}


def pay(ctx: RunContext, whom: str):
    ctx.deps.note(f"pay-{whom}")
    return f"paid {whom}"


def refund(ctx: RunContext):
    ctx.deps.note("refund")
    if not ctx.tool_call_approved:
        raise ApprovalRequired({"amount": 5})
    return "refunded"


async def colour(ctx: RunContext):
    ctx.deps.note("flaky")
    await open_soon(ctx.deps)
    return request_human_input("Which colour?", schema=str)


turn = [call("pay", whom="ann"), call("pay", whom="bob"), call("colour"), call("slow"), call("refund")]
asks = graph_of(
    "asks", Agent(scripted("m", turn, echo_results), tools=[Tool(pay, requires_approval=True), colour, slow, refund])
)


def test_the_questions_of_one_turn_are_asked_together_and_answered_in_any_order(driver, ledger):
    result = run(driver, asks, ledger)
    asked = questions(result)
    assert counts(ledger) == {"m-0": 1, "flaky": 1, "slow": 1, "refund": 1}
    assert {"tool": "refund", "args": {}, "details": {"amount": 5}} in [q["metadata"] for q in result["_interrupts"]]

    driver.answer(asked.pop("Call refund with {}?"), True)
    driver.answer(asked.pop('Call pay with {"whom": "bob"}?'), {"refusal": "not bob"})
    driver.answer(asked.pop("Which colour?"), "teal")
    result = driver.answer(asked.pop('Call pay with {"whom": "ann"}?'), True)

    assert not asked
    assert result["answer"] == "late | not bob | paid ann | refunded | teal"
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "flaky": 2, "slow": 1, "refund": 2, "pay-ann": 1}


payer = Agent(scripted("inner", [call("pay", whom="cy")], echo_results), tools=[Tool(pay, requires_approval=True)])


async def through(ctx: RunContext):
    async with asyncio.TaskGroup() as group:
        inner = group.create_task(payer.run(str(ctx.deps), deps=ctx.deps))
    return inner.result().output


def confirm(ctx: RunContext):
    return request_human_input("Sure?")


inner_asks = graph_of(
    "inner_asks",
    Agent(
        scripted("m", [call("through")], [call("confirm")], echo_results),
        tools=[through, Tool(confirm, requires_approval=True)],
    ),
)


def test_an_inner_agent_asks_a_refusal_reaches_it_and_an_approved_tool_may_ask_too(driver, ledger):
    result = run(driver, inner_asks, ledger)
    for question, answer in [('Call pay with {"whom": "cy"}?', False), ("Call confirm with {}?", True), ("Sure?", "y")]:
        assert list(questions(result)) == [question]
        result = driver.answer(questions(result)[question], answer)

    assert result["answer"] == "y"
    assert "The tool call was denied." in texts(standing_stream(driver.events))
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "m-2": 1, "inner-0": 1, "inner-1": 1}


async def breaks_off(messages, info):
    ledger = ledger_in(messages)
    yield "Half an"
    if ledger.note("model") == 1:
        await asyncio.sleep(0.3)  # three batches' time
        raise ConnectionError("gone")
    for _ in range(500):
        yield " answer"


broken = graph_of("broken", Agent(FunctionModel(stream_function=breaks_off)), retries=1)


def test_tokens_come_in_batches_and_half_an_answer_is_void(driver, ledger):
    result = run(driver, broken, ledger)

    sent = [event.data for event in driver.events if isinstance(event, NodeStreamEvent)]
    assert texts(sent) == ["Half an", result["answer"]]
    assert texts(standing_stream(driver.events)) == ["Half an" + " answer" * 500]
    assert len(sent) < 100


limited = graph_of(
    "limited",
    Agent(
        scripted("outer", [call("delegate")], [call("confirm")], "too late"),
        tools=[delegate, confirm],
    ),
    loop={"usage_limits": UsageLimits(request_limit=5)},
    retries=1,
)


def test_usage_limits_count_the_calls_of_earlier_starts_and_of_inner_agents(driver, ledger):
    result = driver.answer(questions(run(driver, limited, ledger))["Sure?"], True)

    assert "request_limit of 5" in result["errors"]["ask"]
    assert ledger.count("outer-2") == 0


never_good = Agent(scripted("m", "no number"), output_type=int, retries=0)
hopeless = graph_of("hopeless", never_good, loop={"usage_limits": UsageLimits(request_limit=2)}, retries=4)


def test_rejected_answers_count_against_usage_limits(driver, ledger):
    assert "request_limit of 2" in run(driver, hopeless, ledger)["errors"]["ask"]
    assert counts(ledger) == {"m-0": 2}


each = Loop(Agent(scripted("m", lambda _, messages: messages[0].parts[0].content.splitlines()[1].upper())))
mapped = Graph("mapped").map("all", each.as_node("{ledger}\n{item.name}"), over="people", key="loud").edge(START, "all")


def test_an_agent_is_the_body_of_a_map(driver, ledger):
    result = driver.run(mapped, {"ledger": str(ledger), "people": [{"name": "ann"}, {"name": "bob"}]})

    assert result["loud"] == ["ANN", "BOB"]
    ends = [event for event in driver.events if isinstance(event, NodeEndEvent | GraphEndEvent)]
    assert [event.usage.model_calls for event in ends] == [2, 2]


def wait(ctx: RunContext):
    ctx.deps.note("wait")
    ctx.deps.pass_through("wait")


class NotesItsEnd(AbstractCapability):
    async def wrap_run(self, ctx, *, handler):
        try:
            return await handler()
        finally:
            ctx.deps.note("end")


cancelled = graph_of(
    "cancelled", Agent(scripted("m", [call("wait")], "went on"), tools=[wait], capabilities=[NotesItsEnd()])
)


def test_cancel_stops_the_loop_before_its_next_call(serving, ledger):
    handle = serving.client.submit(cancelled, {"ledger": str(ledger)})
    pid = int(ledger.wait_for_call("wait"))

    handle.cancel()
    assert handle.result(PATIENCE)["_status"] == "cancelled"
    ledger.open("wait")

    wait_for(lambda: ledger.count("end") or not psutil.pid_exists(pid), "the loop to end")
    assert ledger.count("m-1") == 0


async def takes_a_while(messages, info):
    ledger = ledger_in(messages)
    ledger.note("model", "in")
    await asyncio.sleep(0.05)
    ledger.note("model", "out")
    yield "done"


narrow = Loop(Agent(FunctionModel(stream_function=takes_a_while)), limit=Limit("model", concurrent=1))
queued = Graph("queued").map("all", narrow.as_node("{ledger}"), over="items", key="said").edge(START, "all")


def test_a_limit_admits_one_model_call_at_a_time(driver, ledger):
    assert driver.run(queued, {"ledger": str(ledger), "items": [1, 2, 3, 4]})["said"] == ["done"] * 4
    assert ledger.notes("model") == ["in", "out"] * 4


rationed = graph_of(
    "rationed",
    Agent(scripted("m", [call("flaky")], "enough"), tools=[flaky]),
    loop={"limit": Limit("ration", rate="2/d", per="ledger")},
    retries=1,
)


def test_a_replayed_call_is_not_charged_to_a_limit(driver, ledger):
    assert driver.run(rationed, {"ledger": str(ledger)}, deadline=PATIENCE / 2)["answer"] == "enough"


@pytest.mark.parametrize("first", ["confirm", "look"])
def test_a_question_does_not_let_a_sequential_tool_overtake(first, ledger, tmp_path):
    tools = [Tool(confirm, sequential=first == "confirm"), Tool(look, sequential=first == "look")]
    graph = graph_of("ordered", Agent(scripted("m", [call("confirm"), call("look", what="a")]), tools=tools))

    assert graph.run({"ledger": str(ledger)}, checkpoint=tmp_path / "run.json")["_status"] == "paused"
    assert ledger.count("look-a") == 0
