"""A model's response as `NodeStreamEvent`s: text in batches, then its tool calls."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from uuid import uuid4

from pydantic_ai import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from wavegraph.agents.journal import Conversation
from wavegraph.nodes.context import emitted

BATCH_SECONDS = 0.1


class Forwarder:
    """Emits the stream events of one model call."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._id = uuid4().hex[:12]
        self._unsent: list[str] = []
        self._has_news = asyncio.Event()
        """Set while there is unsent text, and once the stream has ended."""

    async def follow(self, stream: StreamedResponse) -> None:
        ended = asyncio.Event()
        sending = asyncio.create_task(self._send_until(ended))
        try:
            async for event in stream:
                match event:
                    case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(text)):
                        self._unsent.append(text)
                        self._has_news.set()
                if sending.done():  # the run was cancelled
                    break
        finally:
            ended.set()
            self._has_news.set()
            await sending
        # Of a chat completion that just stops, pydantic-ai reports that it finished, and only this field knows better.
        if stream.get().state == "incomplete" or not getattr(stream, "_has_finish_reason", True):
            problem = "the stream ended in mid-answer. If this server never marks the end, use Loop(stream=False)."
            raise ModelConnectionError(model_name=stream.model_name, message=problem, phase="read")

    def take(self, response: ModelResponse) -> None:
        """Queue the text of a response that was not streamed."""
        self._unsent += [part.content for part in response.parts if isinstance(part, TextPart)]

    def last_events(self, response: ModelResponse) -> list[object]:
        """The unsent text and the tool calls. They are stored in one write with the response, so are sent only once."""
        event = partial(self._conversation.event, "tool_call", response=self._id)
        calls = [
            event(id=call.tool_call_id, tool=call.tool_name, args=call.args_as_dict()) for call in response.tool_calls
        ]
        return [*self._batch(), *calls]

    async def _send_until(self, ended: asyncio.Event) -> None:
        journal = self._conversation.journal
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(BATCH_SECONDS):
                    await ended.wait()
            await self._has_news.wait()  # A silent model costs no timer, since thousands may share the loop.
            if ended.is_set():
                return
            self._has_news.clear()
            for batch in self._batch():
                await journal.execution.areport(*emitted(journal.public(batch)))

    def _batch(self) -> list[object]:
        text, self._unsent = "".join(self._unsent), []
        return [self._conversation.event("text", response=self._id, text=text)] if text else []


def can_stream(model: Model) -> bool:
    """Whether streaming gives what `request`, which a bare agent calls, would give."""
    if not _streams_as_it_requests(model):
        return False
    if isinstance(model, WrapperModel):
        return can_stream(model.wrapped)
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    if isinstance(model, FallbackModel) and _judges_responses(model):
        return False
    return all(map(can_stream, getattr(model, "models", ())))


def has_fallback(model: Model) -> bool:
    return has_fallback(model.wrapped) if isinstance(model, WrapperModel) else isinstance(model, FallbackModel)


def _streams_as_it_requests(model: Model) -> bool:
    """False if the model overrides only `request`, to cache or redact, say. A stream would bypass that method."""
    nearest = next(
        names for names in map(vars, (model, *type(model).mro())) if {"request", "request_stream"} & {*names}
    )
    return "request_stream" in nearest


def _judges_responses(model: FallbackModel) -> bool:
    """Whether its `fallback_on` can reject a response, which it does only for whole ones. If in doubt, it can."""
    predicates = getattr(model, "_predicates", None)
    checks = ("response_handlers", "content_filter", "output_token_limit", "empty_error_response")
    return any(getattr(predicates, check, True) for check in checks)
