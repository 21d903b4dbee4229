"""What goes into an agent's node and what comes out, and the kinds of agent that it takes."""

import asyncio
from datetime import date

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    FunctionToolset,
    InstrumentationSettings,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolReturn,
)
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from tests.agents.scripts import call, counts, echo_results, graph_of, prompt_in, scripted
from wavegraph import START, Cache, Graph, GraphError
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
        ("{angles[2]}", ["'2'", "angles", "length is 2"]),
        ("{order.tags[0].b}", ["'b'", "order.tags[0] does not have"]),
        ("{topic:.2f}", ["DoNotRetry", "'topic', of type str", "'.2f'"]),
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
        (lambda: Loop(Agent(), limit="5/s"), "must be a wavegraph.Limit"),
        (lambda: Loop(Agent(), usage_limits=5), "UsageLimits"),
        (lambda: Loop(Agent(), stream="no"), "True or False"),
        (lambda: parrot.as_node("{open"), "no valid template"),
        (lambda: parrot.as_node("{}"), "names no key"),
        (lambda: parrot.as_node('Reply as {"ok": true}'), "For a brace itself, write two"),
        (lambda: parrot.as_node("Reply as { ok: true }"), "For a brace itself, write two"),
        (lambda: parrot.as_node("Reply as {ok: {why}}"), "For a brace itself, write two"),
        (lambda: parrot.as_node("{topic!x}"), "is no format"),
        (lambda: parrot.as_node(None), "prompt must be a function"),
        (lambda: parrot.as_node("hi", deps={"a": 1}), "deps must be a function"),
        (lambda: parrot.as_node("hi", key=3), "key must be a string"),
    ],
)
def test_a_mistake_is_refused_as_the_graph_is_built(build, words):
    with pytest.raises(GraphError, match=words):
        build()


class Brief(BaseModel):
    topic: str
    say: str = ""
    _reader: str = "nobody"


def test_in_a_typed_graph_an_annotated_function_gets_the_model():
    def prompt(state: Brief):
        return f"{state.topic} for {state._reader}"

    graph = Graph("typed", state=Brief).node("say", parrot.as_node(prompt)).edge(START, "say")

    assert graph.run({"topic": "tides", "_reader": "a child"})["say"] == "tides for a child"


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


def test_inner_agents_that_a_tool_gathers_all_get_to_ask_before_the_pause(ledger, tmp_path):
    async def dawdle(seconds: float):
        await asyncio.sleep(seconds)

    def agent_after(seconds):
        model = scripted(f"inner{seconds}", [call("dawdle", seconds=seconds)], [call("once_flaky")])
        return Agent(model, tools=[dawdle, Tool(once_flaky, requires_approval=True)])

    async def both(ctx: RunContext):
        await asyncio.gather(*(agent_after(seconds).run(str(ctx.deps)) for seconds in (0, 0.3)))

    graph = graph_of("gathers", Agent(scripted("m", [call("both")]), tools=[both]))

    assert len(graph.run({"ledger": str(ledger)}, checkpoint=tmp_path / "run.json")["_interrupts"]) == 2


def test_an_inner_agent_may_run_on_a_plain_tools_own_loop(ledger):
    def blocking(ctx: RunContext):
        answer = asyncio.run(Agent(scripted("inner", "heard")).run(str(ctx.deps)))
        return f"{answer.output} {once_flaky(ctx)}"

    graph = graph_of("blocks", Agent(scripted("m", [call("blocking")], echo_results), tools=[blocking]), retries=1)

    assert graph.run({"ledger": str(ledger)})["answer"] == "heard fine"
    assert ledger.count("inner-0") == 1


def test_a_judge_in_a_validator_is_replayed_and_its_refusal_stands(ledger):
    judge = Agent(scripted("judge", lambda _, messages: "no" if "draft" in prompt_in(messages) else "yes"))
    agent = Agent(scripted("m", "draft", [call("once_flaky")], "final"), tools=[once_flaky])

    @agent.output_validator
    async def judged(text):
        if (await judge.run(f"{ledger}\n{text}")).output == "no":
            raise ModelRetry("again")
        return text

    assert graph_of("judged", agent, retries=1).run({"ledger": str(ledger)})["answer"] == "final"
    assert counts(ledger) == {"m-0": 1, "m-1": 1, "m-2": 1, "judge-0": 2, "flaky": 2}


def test_a_tool_may_run_a_graph_with_agents_of_its_own(ledger):
    def run_graph():
        return run(parrot.as_node("{angles[0]}"))["say"]

    graph = graph_of("nests", Agent(scripted("m", [call("run_graph")], echo_results), tools=[run_graph]))

    assert graph.run({"ledger": str(ledger)})["answer"] == "rise"


def test_an_instrumented_agent_has_one_span_for_each_model_call_that_was_made(ledger):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    traced = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    agent = Agent(scripted("m", [call("once_flaky")], "done"), tools=[once_flaky], capabilities=[traced])

    graph_of("traced", agent, retries=1).run({"ledger": str(ledger)})

    assert [span.name for span in exporter.get_finished_spans()].count("chat m") == 2


def test_an_agent_outside_a_loop_is_left_alone(ledger):
    agent = Agent(scripted("m", "plain"))

    async def twice(state):
        await agent.run(state["ledger"])
        raise OSError

    run(twice, {"ledger": str(ledger)}, retries=1, backoff=0.01)

    assert ledger.count("m-0") == 2


class Assignment(BaseModel):
    topic: str
    tone: str = "dry"
    say: str = ""


def test_a_cached_agent_is_called_once_and_sees_only_the_named_keys():
    def prompt(state: Assignment):
        return state.model_dump_json()

    graph = (
        Graph("briefing", state=Assignment)
        .node("say", parrot.as_node(prompt), cache=Cache(["topic"]))
        .edge(START, "say")
    )
    events = []

    said = [graph.run({"topic": "tides", "tone": tone}, plugins=[events.append])["say"] for tone in ("warm", "cold")]

    assert said == ['{"topic":"tides"}'] * 2
    assert [(end.cached, bool(end.usage)) for end in events if end.type == "node_end"] == [(False, True), (True, False)]


def test_a_cached_agent_must_name_the_keys_of_its_template_and_its_history():
    with pytest.raises(GraphError, match="it reads 'angles' and 'messages', which its Cache must name"):
        run(parrot.as_node("{topic} {angles[0]}", history="messages"), cache=Cache(["topic"]))
