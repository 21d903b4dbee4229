"""Model calls: each is made once, and its response is journalled."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Any

from pydantic_ai import ModelMessage, ModelMessagesTypeAdapter, ModelResponse, ModelSettings, RunContext, RunUsage
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from wavegraph.agents.api_keys import keys_of
from wavegraph.agents.journal import Conversation
from wavegraph.agents.streaming import Forwarder, can_stream, has_fallback
from wavegraph.model.rows import Usage
from wavegraph.nodes.context import StepResult
from wavegraph.nodes.limits import Limited


class JournalledModel(WrapperModel):
    def __init__(self, model: Model, conversation: Conversation) -> None:
        super().__init__(model)
        self._conversation = conversation
        conversation.journal.execution.secrets.update(keys_of(model))

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        conversation, journal = self._conversation, self._conversation.journal
        conversation.raise_pause()
        conversation.latest = None
        call = partial(self._call, messages, model_settings, model_request_parameters)
        for take in count(1):
            name = f"{conversation.name}/response/{conversation.responses + 1}.{take}"
            response = _response_from(await journal.once(name, call))
            if not journal.has(_rejection_of(name)):
                break
            _count_against_limits(conversation.run, response)
        conversation.responses += 1
        conversation.latest = name
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """Replay the whole response as a stream, so that the agent never acts on a part that is not journalled."""
        response = await self.request(messages, model_settings, model_request_parameters)
        _, parameters = self.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=parameters, replay_events=True)

    async def _call(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> StepResult:
        conversation, journal = self._conversation, self._conversation.journal
        forwarder, response = Forwarder(conversation), None
        async with Limited(journal.limit) if journal.limit else nullcontext():
            # Inner agents run side by side, and only one unfinished stream at a time can be declared void.
            if journal.stream and not conversation.is_inner and can_stream(self.wrapped):
                response = await self._stream(forwarder, messages, settings, parameters)
            if response is None:
                response = await self.wrapped.request(messages, settings, parameters)
                forwarder = Forwarder(conversation)
                forwarder.take(response)
        [value] = json.loads(ModelMessagesTypeAdapter.dump_json([response]))
        usage = Usage(1, input_tokens=response.usage.input_tokens, output_tokens=response.usage.output_tokens)
        return journal.step_result(value, usage, forwarder.last_events(response))

    async def _stream(
        self,
        forwarder: Forwarder,
        messages: list[ModelMessage],
        settings: ModelSettings | None,
        parameters: ModelRequestParameters,
    ) -> ModelResponse | None:
        """Stream a response. Return `None` if a `FallbackModel`'s stream broke, as only `request` then falls back."""
        stream = None
        try:
            async with self.wrapped.request_stream(messages, settings, parameters, self._conversation.run) as stream:
                await forwarder.follow(stream)
        except ModelAPIError:
            if stream is None or not has_fallback(self.wrapped):
                raise
            return None
        return stream.get()


async def reject_latest(conversation: Conversation) -> None:
    """Mark the response that made the agent fail, so that the next start asks the model for another."""

    async def reject() -> StepResult:
        return conversation.journal.step_result(None)

    if conversation.latest:
        await conversation.journal.once(_rejection_of(conversation.latest), reject)


def _response_from(value: object) -> ModelResponse:
    [response] = ModelMessagesTypeAdapter.validate_json(json.dumps([value]))
    assert isinstance(response, ModelResponse)
    return response


def _rejection_of(name: str) -> str:
    return f"{name}/rejected"


def _count_against_limits(run: RunContext[Any], rejected: ModelResponse) -> None:
    """Count a rejected response against the usage limits, because it was paid for."""
    run.usage.incr(RunUsage(requests=1) + rejected.usage)
    if run.usage_limits:
        run.usage_limits.check_before_request(run.usage)
