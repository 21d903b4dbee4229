"""Agents that wait for a limit or a model. They are apart from the other graphs, as pydantic-ai is slow to import."""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from wavegraph import START, Graph, Limit
from wavegraph.agents import Loop

loop = Loop(Agent(TestModel()), limit=Limit("model", rate="1/h"))
rationed = Graph("rationed").node("ask", loop.as_node("Hello", key="answer")).edge(START, "ask")


async def slow_stream(messages, info):
    """The prompt says for how many seconds to pause in mid-answer."""
    yield "do"
    await asyncio.sleep(float(messages[0].parts[0].content))
    yield "ne"


slow = Loop(Agent(FunctionModel(stream_function=slow_stream)))
waiting = Graph("waiting").node("call", slow.as_node("{seconds}", key="reply")).edge(START, "call")
