"""Scripted models. A prompt's first line is the ledger's folder, so that a model can count its calls in any process."""

import json

from pydantic_ai import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.support.ledger import Ledger
from wavegraph import START, Graph, NodeStreamEvent
from wavegraph.agents import Loop


def scripted(name, *turns):
    """Gives `turns[n]` after n responses, and notes the call as `name`-n.

    A turn is a text, a list of texts and `call`s, or a function of the ledger and the messages that returns one.
    """

    def parts_for(messages):
        ledger, n = ledger_in(messages), sum(isinstance(message, ModelResponse) for message in messages)
        ledger.note(f"{name}-{n}")
        turn = turns[n](ledger, messages) if callable(turns[n]) else turns[n]
        return [
            TextPart(part) if isinstance(part, str) else part for part in ([turn] if isinstance(turn, str) else turn)
        ]

    async def whole(messages, info):
        return ModelResponse(parts_for(messages))

    async def streamed(messages, info):
        for index, part in enumerate(parts_for(messages)):
            if isinstance(part, TextPart):
                for letter in part.content:
                    yield letter
            else:
                yield {index: DeltaToolCall(part.tool_name, json.dumps(part.args))}

    return FunctionModel(whole, stream_function=streamed, model_name=name)


def call(tool, **args):
    return ToolCallPart(tool, args)


def prompt_in(messages):
    return next(part.content for part in messages[0].parts if part.part_kind == "user-prompt")


def ledger_in(messages):
    return Ledger(prompt_in(messages).splitlines()[0])


def echo_results(ledger, messages):
    """A turn that says what the tools returned."""
    return " | ".join(sorted(str(part.content) for part in messages[-1].parts))


def graph_of(name, agent, *, loop=None, **options):
    """One node, `ask`, which sets `answer`. Its tools get the ledger as `deps`."""
    node = Loop(agent, **loop or {}).as_node("{ledger}", key="answer", deps=Ledger.of)
    return Graph(name).node("ask", node, **{"backoff": 0.01} | options).edge(START, "ask")


def counts(ledger):
    return {path.stem: ledger.count(path.stem) for path in ledger.folder.glob("*.calls")}


def standing_stream(events):
    """What a reader is left with who drops whatever is declared void."""
    kept = []
    for event in events:
        if isinstance(event, NodeStreamEvent):
            kept.append(event)
        elif getattr(event, "void_from", None):
            kept = [each for each in kept if each.seq < event.void_from]
    return [event.data for event in kept]


def texts(stream):
    """Of each response, in order."""
    joined = {}
    for data in stream:
        if data["type"] == "text":
            joined[data["response"]] = joined.get(data["response"], "") + data["text"]
    return list(joined.values())
