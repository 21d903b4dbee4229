"""An agent gives the same output under `Loop` as it does bare, and its model is sent the same messages."""

import asyncio
import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, TypeAdapter, field_validator
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolResults,
    ImageUrl,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ModelFallback
from pydantic_ai.exceptions import ContentFilterError, ModelAPIError, OutputTokenLimitExceeded, ToolFailed
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel

from tests.agents.provider import Provider
from wavegraph import START, Graph
from wavegraph.agents import Loop
from wavegraph.agents.outcomes import ToolOutcome

IMAGE = BinaryContent(b"\x89PNG\xff\xfe", media_type="image/png")
REPLIES = {
    "weak": "I cannot help",
    "long": {"text": "half an ans", "finish": "length"},
    "filtered": {"text": "", "finish": "content_filter"},
    "down": 400,
    "torn": "torn",
}


def reply(request):
    if request.get("tools") and request["messages"][-1]["content"] == "hi":
        return {"tool": request["tools"][0]["function"]["name"]}
    return REPLIES.get(request["model"], f"from {request['model']}")


@pytest.fixture(scope="module")
def provider():
    with Provider(reply) as provider:
        yield provider


def bare(agent):
    return asyncio.run(agent.run("hi")).output


def looped(agent):
    result = Graph("looped").node("ask", Loop(agent).as_node("hi")).edge(START, "ask").run({})
    assert result["errors"] == {}
    return result["ask"]


def assert_alike(provider, make_agent):
    """Returns the output."""
    seen = []
    for run in (bare, looped):
        provider.requests.clear()
        output = run(make_agent())
        seen.append((output, [{k: v for k, v in each.items() if "stream" not in k} for each in provider.requests]))
    assert seen[1] == seen[0]
    return output


class Order(BaseModel):
    order_id: int = Field(1, serialization_alias="orderId")
    sender: str = Field("a", alias="from")
    note: str = Field("left out", exclude=True)
    code: SecretStr = SecretStr("masked")

    @field_validator("sender")
    @classmethod
    def is_known(cls, sender):
        raise ValueError(f"{{unknown}} sender {sender}")


@dataclass
class Parcel:
    order: Order


class Again(ModelRetry):
    def __str__(self):
        return "for the log"


def raising(error):
    def tool():
        raise error

    return tool


TOOLS = {
    "aliases": Order,
    "nested aliases": lambda: {"orders": [Order(), Parcel(Order())]},
    "aliases in a ToolReturn": lambda: ToolReturn(Order(), content=["see", IMAGE], metadata=Order()),
    "order of keys": lambda: {"z": 1, "a": {2: 1.0, 1: 10**30}},
    "numbers": lambda: [float("nan"), float("inf"), -0.0, 1e22, 1e-7, Decimal("1.10")],
    "nan": lambda: float("nan"),
    "times": lambda: [datetime(2030, 1, 2, tzinfo=UTC), timedelta(days=1.5)],
    "bytes": lambda: {"raw": b"\xff\xfe"},
    "odd text": lambda: "\x00 \u2028 é \\u0041",
    "nothing": lambda: None,
    "image": lambda: IMAGE,
    "image and data": lambda: (Order(), IMAGE),
    "link": lambda: ImageUrl("http://127.0.0.1:1/a", media_type="image/png", identifier="mine"),
    "like a link": lambda: {"kind": "image-url", "url": "http://127.0.0.1:1/a.png", "media_type": "image/png"},
    "tuple": lambda: ("a", "b"),
    "set": lambda: {"a"},
    "root model": lambda: RootModel[list[int]]([1, 2]),
    "list": lambda: ["a", "b"],
    "invalid": lambda: TypeAdapter(list[int]).validate_python(["x", b"raw", Order()]),
    "refused by a validator": lambda: Order(**{"from": "b"}),
    "retry": raising(Again("for the model")),
    "failed": raising(ToolFailed("no such page")),
}


def tool_of(function):
    return Tool(lambda: function(), name="look")


@pytest.mark.parametrize("function", TOOLS.values(), ids=TOOLS)
def test_the_provider_is_sent_the_same_result(provider, function):
    assert_alike(provider, lambda: Agent(provider.model(), tools=[tool_of(function)]))


@pytest.mark.parametrize("function", TOOLS.values(), ids=TOOLS)
def test_providers_that_take_a_result_item_by_item_get_the_same_items(function):
    def model(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("look", {})])
        part = messages[-1].parts[0]
        items = [item if isinstance(item, str) else item.identifier for item in part.content_items(mode="str")]
        return ModelResponse([TextPart(repr((items, part.outcome, part.retry)))])

    agent = Agent(FunctionModel(model), tools=[tool_of(function)])

    assert looped(agent) == bare(agent)


def is_refusal(response: ModelResponse):
    return "cannot" in response.text


@pytest.mark.parametrize(
    ("first", "fallback_on"),
    [
        ("weak", [is_refusal]),
        ("long", [OutputTokenLimitExceeded]),
        ("filtered", [ContentFilterError]),
        ("down", [ModelAPIError]),
    ],
)
@pytest.mark.parametrize("how", ["model", "wrapped model", "nested model", "capability"])
def test_a_fallback_judges_the_response(provider, first, fallback_on, how):
    def make_agent():
        weak, strong = provider.model(name=first), provider.model(name="strong")
        if how == "capability":
            return Agent(weak, capabilities=[ModelFallback(strong, fallback_on=fallback_on)])
        model = FallbackModel(weak, strong, fallback_on=fallback_on)
        return Agent({"model": model, "wrapped model": WrapperModel(model), "nested model": FallbackModel(model)}[how])

    assert assert_alike(provider, make_agent) == "from strong"


def test_a_fallback_on_errors_streams_and_still_covers_an_answer_that_breaks_off(provider):
    def make_agent():
        return Agent(FallbackModel(provider.model(name="torn"), provider.model(name="strong")))

    provider.requests.clear()

    assert looped(make_agent()) == bare(make_agent()) == "from strong"
    assert provider.requests[0]["stream"]


class Redacting:
    async def request(self, messages, *options):
        [message] = messages
        return await super().request([ModelRequest([replace(message.parts[0], content="redacted")])], *options)


class RedactingWrapper(Redacting, WrapperModel):
    pass


class RedactingModel(Redacting, OpenAIChatModel):
    pass


@pytest.mark.parametrize("how", ["wrapper", "subclass"])
def test_a_models_own_request_method_is_not_bypassed(provider, how):
    def make_agent():
        return Agent(RedactingWrapper(provider.model()) if how == "wrapper" else provider.model(kind=RedactingModel))

    assert_alike(provider, make_agent)

    assert provider.requests[0]["messages"] == [{"role": "user", "content": "redacted"}]


@pytest.mark.parametrize("kind", ["external", "question"])
def test_the_agents_own_handler_answers_a_deferred_call(provider, kind):
    def handle(ctx, requests):
        [call] = requests.calls
        answer = f"{requests.kind(call.tool_call_id)} {requests.metadata[call.tool_call_id]}"
        return DeferredToolResults(calls={call.tool_call_id: answer})

    tools = [tool_of(raising(CallDeferred({"n": 1}, kind=kind)))]

    assert_alike(provider, lambda: Agent(provider.model(), tools=tools, capabilities=[HandleDeferredToolCalls(handle)]))


def test_the_agents_own_handler_decides_on_an_approval(provider):
    handler = HandleDeferredToolCalls(lambda ctx, requests: requests.build_results(approve_all=True))
    tools = [Tool(lambda: "done", name="pay", requires_approval=True)]

    assert_alike(provider, lambda: Agent(provider.model(), tools=tools, capabilities=[handler]))


def test_an_inner_agent_may_be_shown_an_image(provider):
    async def look():
        return (await Agent(provider.model(name="inner")).run(["what is this?", IMAGE])).output

    assert_alike(provider, lambda: Agent(provider.model(), tools=[look]))


def test_a_journal_entry_without_the_later_fields_still_replays():
    def entry(kind, value):
        result = {"return_value": value, "content": None, "metadata": None, "tools": None, "kind": "tool-return"}
        return ToolOutcome.model_validate_json(json.dumps({"kind": kind, "result": result, "spent": None}))

    assert entry("value", ["a"]).deliver() == ["a"]
    assert entry("value", None).deliver() is None
    with pytest.raises(ModelRetry, match="again"):
        entry("retry", "again").deliver()
    with pytest.raises(CallDeferred) as deferred:
        entry("deferred", None).deliver()
    assert deferred.value.kind == "external"
