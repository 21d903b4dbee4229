"""What goes into an agent's node and what comes out, and the kinds of agent that it takes."""

import asyncio
from datetime import date

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, FunctionToolset, ModelResponse, RunContext, TextPart, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from tests.agents.scripts import call, counts, echo_results, graph_of, prompt_in, scripted
from wavegraph import START, Graph, GraphError
from wavegraph.agents import Loop

parrot = Loop(Agent(FunctionModel(lambda messages, info: ModelResponse([TextPart(prompt_in(messages))]))))
STATE = {"topic": "{angles}", "angles": ["rise", "fall"], "order": {"total": 2.5, "tags": [{"a": None}]}}


def run(node, state=STATE, **options):
    return Graph("one").node("say", node, **options).edge(START, "say").run(state)


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("{angles[0]}, {angles[-1]}", "rise, fall"),
        ("{order.total:.2f} {order[total]} {order['total']}", "2.50 2.5 2.5"),
        ("{order.tags}", '[{"a": null}]'),
        ("{topic} {{topic}}", "{angles} {topic}"),
        (lambda state: state["angles"][1], "fall"),
        (lambda state, ctx: f"visit {ctx.visit}", "visit 1"),
    ],
)
def test_a_prompt_is_a_template_or_a_function(prompt, text):
    assert run(parrot.as_node(prompt, key="said"))["said"] == text


@pytest.mark.parametrize(
    ("prompt", "words"),
    [
        ("{topik}", ["'topik'", "'topic'"]),
        ("{order.totl}", ["'totl'", "'total'"]),
        ("{angles[2]}", ["'2'", "angles"]),
        ("{topic.__class__}", ["'__class__'", "does not have"]),
        ("{order.keys}", ["'keys'", "does not have"]),
    ],
)
def test_a_missing_key_or_an_attribute_fails_the_node_by_name(prompt, words):
    error = run(parrot.as_node(prompt))["errors"]["say"]

    assert [word for word in words if word not in error] == []


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: Loop("openai:gpt-5"), "Loop.Agent"),
        (lambda: parrot.as_node("{open"), "no valid template"),
        (lambda: parrot.as_node("{}"), "names no key"),
        (lambda: parrot.as_node(None), "prompt must be a function"),
        (lambda: parrot.as_node("hi", deps={"a": 1}), "deps must be a function"),
        (lambda: parrot.as_node("hi", key=3), "key must be a string"),
    ],
)
def test_a_mistake_is_refused_as_the_graph_is_built(build, words):
    with pytest.raises(GraphError, match=words):
        build()


class Plan(BaseModel):
    angles: list[str]
    due: date


def test_structured_output_lands_as_json_under_the_nodes_name():
    plan = {"angles": ["a"], "due": "2030-01-02"}

    assert run(Loop(Agent(TestModel(custom_output_args=plan), output_type=Plan)).as_node("plan"))["say"] == plan


def once_flaky(ctx: RunContext):
    if ctx.deps.note("flaky") == 1:
        raise OSError
    return "fine"


def test_whatever_a_tool_tells_the_model_is_the_same_after_a_replay(ledger):
    image, seen = BinaryContent(b"\x89PNG\xff", media_type="image/png"), []

    def broken():
        raise ToolFailed("no such page")

    toolset = FunctionToolset([broken, once_flaky])
    toolset.add_function(lambda: image, name="picture")
    toolset.add_function(lambda: ToolReturn({"n": 1}, content=["see", image], metadata={"m": 2}), name="rich")
    toolset.add_function(lambda: Plan(angles=[], due=date(2030, 1, 2)), name="model")

    def second(ledger, messages):
        seen.append([(part.content, getattr(part, "metadata", None)) for part in messages[-1].parts])
        if len(seen) == 1:
            raise OSError
        return "done"

    agent = Agent(scripted("m", [call(name) for name in ("broken", "picture", "rich", "model")], second))
    agent.toolset(lambda ctx: toolset)

    assert graph_of("rich", agent, retries=1).run({"ledger": str(ledger)})["answer"] == "done"
    assert seen[0] == seen[1]
    assert seen[1][1][0].data == image.data
    assert seen[1][2:4] == [({"n": 1}, {"m": 2}), ({"angles": [], "due": "2030-01-02"}, None)]


def test_a_result_that_cannot_be_stored_names_its_tool(ledger):
    def handle():
        return object()

    result = graph_of("odd", Agent(scripted("m", [call("handle")]), tools=[handle])).run({"ledger": str(ledger)})

    assert "the tool 'handle' must return" in result["errors"]["ask"]


def test_inner_agents_keep_their_own_answers_in_whatever_order_they_start(ledger):
    inner = Agent(scripted("inner", lambda _, messages: prompt_in(messages).splitlines()[1]))

    async def both(ctx: RunContext):
        words = ["one", "two"] if ctx.deps.count("flaky") else ["two", "one"]
        answers = await asyncio.gather(*(inner.run(f"{ctx.deps}\n{word}") for word in words))
        once_flaky(ctx)
        return " ".join(answer.output for answer in answers)

    graph = graph_of("both", Agent(scripted("m", [call("both")], echo_results), tools=[both]), retries=1)

    assert graph.run({"ledger": str(ledger)})["answer"] == "one two"
    assert ledger.count("inner-0") == 2


def test_an_inner_agent_may_be_read_as_a_stream(ledger):
    async def listen(ctx: RunContext):
        async with Agent(scripted("inner", "heard")).run_stream(str(ctx.deps)) as response:
            text = await response.get_output()
        return f"{text} {once_flaky(ctx)}"

    graph = graph_of("listens", Agent(scripted("m", [call("listen")], echo_results), tools=[listen]), retries=1)

    assert graph.run({"ledger": str(ledger)})["answer"] == "heard fine"
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "inner-0": 1, "flaky": 2}


def test_an_agent_outside_a_loop_is_left_alone(ledger):
    agent = Agent(scripted("m", "plain"))

    async def twice(state):
        await agent.run(state["ledger"])
        raise OSError

    run(twice, {"ledger": str(ledger)}, retries=1, backoff=0.01)

    assert ledger.count("m-0") == 2
