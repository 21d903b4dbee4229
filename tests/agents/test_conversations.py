"""An agent's history, and the arguments that an approver corrects."""

import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel

from tests.agents.scripts import call
from tests.support.drivers import LocalDriver
from wavegraph import START, Graph, GraphError, InvalidInput
from wavegraph.agents import Loop
from wavegraph.testing import crash_test

PICTURE = BinaryContent(b"\x89PNG\xff", media_type="image/png")


def said(messages):
    return [getattr(part, "content", None) or part.tool_name for message in messages for part in message.parts]


def stored(result):
    return said(ModelMessagesTypeAdapter.validate_json(json.dumps(result["messages"])))


def reply(messages, info):
    """Looks up a prompt that ends in "?", and otherwise says how many parts it was sent."""
    last = said(messages)[-1]
    is_question = isinstance(last, str) and last.endswith("?")
    return ModelResponse([call("look", what=last[:-1]) if is_question else TextPart(f"{len(said(messages))} parts")])


def look(what: str):
    return PICTURE if what == "picture" else f"saw {what}"


def chat(*, reducers=None, state=None, **options):
    node = Loop(Agent(FunctionModel(reply), tools=[look], **options)).as_node("{text}", history="messages")
    return Graph("chat", reducers=reducers, state=state).node("reply", node).edge(START, "reply")


def talk(graph, *texts):
    result = {"messages": []}
    for text in texts:
        result = graph.run({"text": text, "messages": result["messages"]})
        assert result["errors"] == {}
    return result


class Typed(BaseModel):
    text: str
    reply: str = ""
    messages: list[ModelMessage] = []


@pytest.mark.parametrize("options", [{"reducers": {"messages": "append"}}, {}, {"state": Typed}], ids=str)
def test_a_turn_is_given_the_earlier_messages_and_adds_its_own(options):
    result = talk(chat(**options), "tides?", "thanks")

    assert stored(result) == ["tides?", "look", "saw tides", "3 parts", "thanks", "5 parts"]
    assert len({message["conversation_id"] for message in result["messages"]}) == 1


@pytest.mark.parametrize("state", [None, Typed])
def test_bytes_come_back_as_they_were(state):
    assert stored(talk(chat(state=state), "picture?", "thanks"))[2].data == PICTURE.data


def test_trimming_changes_what_the_model_is_sent_and_the_history_loses_nothing():
    graph = chat(reducers={"messages": "append"}, capabilities=[ProcessHistory(lambda messages: messages[-2:])])

    result = talk(graph, "hello", "tides?")

    assert stored(result) == ["hello", "1 parts", "tides?", "look", "saw tides", "2 parts"]


def test_instructions_reach_the_model_in_each_turn_and_are_not_stored_nor_is_an_api_key(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    model = FunctionModel(lambda messages, info: ModelResponse([TextPart(info.instructions.upper())]))
    node = Loop(Agent(model, instructions="be brief")).as_node("{text}", history="messages")

    result = talk(Graph("chat").node("reply", node).edge(START, "reply"), "sk-0123456789abcdef", "hello")

    assert stored(result) == ["[private]", "BE BRIEF", "hello", "BE BRIEF"]
    assert "be brief" not in json.dumps(result["messages"])


def test_a_start_after_a_crash_adds_the_very_same_messages():
    report = crash_test(chat(reducers={"messages": "append"}), {"text": "tides?"}, varying=["messages"])

    assert (report.repeated, report.differing) == (["reply"], [])


def test_the_items_of_a_map_only_read_the_history():
    earlier = talk(chat(), "hello")["messages"]
    node = Loop(Agent(FunctionModel(reply))).as_node("{item}", history="messages")
    graph = Graph("each").map("all", node, over="texts", key="replies").edge(START, "all")

    result = graph.run({"texts": ["a", "b"], "messages": earlier})

    assert (result["replies"], result["messages"]) == (["3 parts"] * 2, earlier)


@pytest.mark.parametrize("messages", ["hello", [{"role": "user", "content": "hello"}]])
def test_a_history_of_something_else_fails_the_node_by_name(messages):
    errors = chat().run({"text": "hi", "messages": messages})["errors"]

    assert "the history 'messages' must be a list of pydantic-ai's messages" in errors["reply"]


@pytest.mark.parametrize("history", [3, "", "_messages", "errors", "reply"])
def test_a_history_needs_a_public_key_of_its_own(history):
    with pytest.raises(GraphError, match="history must be a public key"):
        Loop(Agent()).as_node("hi", key="reply", history=history)


def test_a_node_that_is_named_as_its_history_needs_a_key():
    node = Loop(Agent("test")).as_node("hi", history="chat")

    assert "another `key`" in Graph("g").node("chat", node).edge(START, "chat").run()["errors"]["chat"]


def even(cents):
    if cents % 2:
        raise ValueError("no odd amounts")
    return cents


class Account(BaseModel):
    iban: str = Field(pattern="^DE")


def refund(cents: Annotated[int, Field(gt=0), AfterValidator(even)], to: Account, notify: bool = True, memo: str = ""):
    return f"refunded {cents} to {to.iban}, notify={notify}"


def within_the_order(ctx: RunContext, cents, **others):
    if cents > 100:
        raise ModelRetry("the order was 100")


def proposing(name, tool, /, **args):
    def propose(messages, info):
        return ModelResponse([TextPart(" | ".join(said(messages)[2:])) if messages[1:] else call(tool.name, **args)])

    node = Loop(Agent(FunctionModel(propose), tools=[tool])).as_node("go", history="messages")
    return Graph(name, reducers={"messages": "append"}).node("reply", node).edge(START, "reply")


PROPOSED = {"cents": 50, "to": {"iban": "DE1"}, "notify": False}
refunds = proposing("refunds", Tool(refund, requires_approval=True, args_validator=within_the_order), **PROPOSED)


def only_question(result):
    [question] = result["_interrupts"]
    return question


def test_corrected_arguments_are_checked_when_given_then_by_the_tool_and_the_model_is_told(tmp_path):
    driver = LocalDriver(tmp_path)
    question = only_question(driver.run(refunds))
    offered = question["schema"]["properties"]["args"]["properties"]
    assert {name: rule["default"] for name, rule in offered.items()} == PROPOSED | {"memo": ""}

    for args, place in [({"cents": 0}, "args.cents"), ({"to": {"iban": "FR1"}}, "args.to.iban"), ({"cent": 2}, "cent")]:
        with pytest.raises(InvalidInput, match=place):
            driver.answer(question["id"], {"args": args})
    for cents, reason in [(31, "cents: Value error, no odd amounts"), (102, "the order was 100")]:
        question = only_question(driver.answer(question["id"], {"args": {"cents": cents}}))
        assert question["refusal"] == reason
    result = driver.answer(question["id"], {"args": {"cents": 30}})

    outcome, note = result["reply"].split(" | ")
    assert outcome == "refunded 30 to DE1, notify=False"
    assert json.dumps(PROPOSED | {"cents": 30}) in note
    assert stored(result) == ["go", "refund", outcome, note, result["reply"]]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (True, "refunded 50 to DE1, notify=False"),
        ({"approve": True, "args": PROPOSED | {"memo": ""}}, "refunded 50 to DE1, notify=False"),
        (False, "The tool call was denied."),
        ({"approve": False, "args": {"cents": 30}}, "The tool call was denied."),
        ({"refusal": "No."}, "No."),
        ({"approve": True, "args": PROPOSED, "refusal": "No."}, "No."),
    ],
)
def test_an_answer_without_a_correction_allows_or_refuses(answer, told, tmp_path):
    driver = LocalDriver(tmp_path)

    assert driver.answer(only_question(driver.run(refunds))["id"], answer)["reply"] == told


@pytest.mark.parametrize("answer", [{}, None, "yes", {"args": [30]}, {"cents": 30}])
def test_an_answer_that_decides_nothing_is_refused(answer, tmp_path):
    driver = LocalDriver(tmp_path)

    with pytest.raises(InvalidInput):
        driver.answer(only_question(driver.run(refunds))["id"], answer)


def test_a_tool_whose_schema_jsonschema_cannot_apply_is_judged_by_its_own_validator(tmp_path):
    def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]):  # Python's `re` has no \p
        return f"hello {name}"

    driver = LocalDriver(tmp_path)
    question = only_question(driver.run(proposing("greets", Tool(greet, requires_approval=True), name="Ann")))

    question = only_question(driver.answer(question["id"], {"args": {"name": "4"}}))

    assert question["refusal"].startswith("name: String should match")
    assert driver.answer(question["id"], {"args": {"name": "Zoë"}})["reply"].startswith("hello Zoë")
