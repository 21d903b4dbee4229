"""One turn of the assistant, in a series: cached lookups, two calls of the model, a tool, and a streamed answer."""

import asyncio
import time
from collections.abc import AsyncIterator
from uuid import uuid4

from assistant import models
from assistant.chat import chat, researcher  # noqa: F401
from pydantic_ai.models.function import FunctionModel

from benchmarks.rig import require
from wavegraph import Client

FIRST_TOKEN, CALLS = 0.4, 2
SECONDS_A_WORD, WORDS = 0.02, 60
SECONDS = CALLS * FIRST_TOKEN + WORDS * SECONDS_A_WORD

models.SECONDS_A_WORD = SECONDS_A_WORD


def script(messages: list) -> object:
    """The example's call of a tool, and then an answer of a known length."""
    said = models.scripted_researcher(messages)
    return "word " * WORDS if isinstance(said, str) else said


async def stream(messages: list, info: object) -> AsyncIterator:
    await asyncio.sleep(FIRST_TOKEN)
    async for piece in models.streaming(script).stream_function(messages, info):
        yield piece


researcher.model = FunctionModel(stream_function=stream, model_name="scripted")


def run() -> float:
    with Client() as client:
        client.graphs()  # connects
        began = time.monotonic()
        result = client.submit("chat", {"text": "How do leases work?"}, series=uuid4().hex).result()
        seconds = time.monotonic() - began
    calls = sum(message["kind"] == "response" for message in result["messages"])
    require((calls, result["reply"].split()) == (CALLS, ["word"] * WORDS), f"{calls} calls, and {result['reply']!r}")
    return seconds
