"""An agent's history, and the arguments that an approver corrects."""

import json
import re
from copy import deepcopy
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import FunctionModel

from tests.agents.scripts import call
from tests.protocol.rig import Rig
from tests.support.drivers import LocalDriver
from wavegraph import START, Graph, GraphError, InvalidInput, RunConflict
from wavegraph.agents import Loop
from wavegraph.model import formats
from wavegraph.store.members import Member, Members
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


def rebuilding(messages):
    return [type(message)(message.parts) for message in messages]


def rebuilding_requests(messages):
    return [ModelRequest(message.parts) if message.kind == "request" else message for message in messages]


def summarising(messages):
    return [ModelRequest.user_text_prompt("a summary"), *messages[-2:]]


def reminding(messages):
    return [*messages, ModelRequest.user_text_prompt(said(messages)[-1])]


@pytest.mark.parametrize("processor", [rebuilding, rebuilding_requests, summarising, reminding, deepcopy])
def test_the_history_gains_nothing_that_a_processor_builds(processor):
    graph = chat(reducers={"messages": "append"}, capabilities=[ProcessHistory(lambda each: processor(each))])

    result = talk(graph, "tides?", "moons?", "thanks")

    kept = [re.sub(r"\d+ parts", "reply", each) for each in stored(result)]
    assert kept == ["tides?", "look", "saw tides", "reply", "moons?", "look", "saw moons", "reply", "thanks", "reply"]


def test_a_history_may_begin_with_messages_that_no_agent_made():
    earlier = ModelMessagesTypeAdapter.dump_json([ModelRequest.user_text_prompt("hi"), ModelResponse([TextPart("ho")])])

    result = chat().run({"text": "tides?", "messages": json.loads(earlier)})

    assert stored(result) == ["hi", "ho", "tides?", "look", "saw tides", "5 parts"]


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


def paused_on(redis_server):
    rig = Rig(redis_server.url)
    run = rig.submit(refunds)
    return rig, run, only_question(rig.finish(run))["id"]


@pytest.mark.parametrize(
    ("answer", "kept", "format"),
    [
        ({"approve": True, "args": PROPOSED | {"memo": ""}}, True, "1"),
        ({"approve": False, "args": {"cents": 30}}, False, "1"),
        ({"approve": True, "refusal": "No."}, {"refusal": "No."}, "1"),
        ({"approve": True, "args": PROPOSED | {"cents": 30}}, {"args": {"cents": 30}}, "2"),
    ],
)
def test_only_a_correction_is_stored_as_what_the_previous_release_leaves_alone(redis_server, answer, kept, format):
    rig, run, question = paused_on(redis_server)

    run.answer(question, answer)

    [fact] = rig.redis.lrange(rig.key("run", run._uid, "inbox"), 0, -1)
    stored_as, _, text = fact.split(" ", 2)
    assert (stored_as, json.loads(json.loads(text)["value"])) == (format, kept)
    rig.advance(run)
    assert rig.redis.hget(rig.key("run", run._uid), "format") == format


def test_a_correction_is_refused_while_no_coordinator_could_take_it(redis_server, monkeypatch):
    rig, run, question = paused_on(redis_server)
    with monkeypatch.context() as older:
        older.setattr(formats, "FEATURES", set())
        Members(rig.database).beat(Member("coordinator"), 60)

    with pytest.raises(RunConflict, match="every live coordinator that handles it is of a release without corrections"):
        run.answer(question, {"args": {"cents": 30}})

    run.answer(question, {"approve": True, "args": PROPOSED})
    assert rig.finish(run)["reply"] == "refunded 50 to DE1, notify=False"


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
