"""The messages of earlier turns, which a key of the state holds in pydantic-ai's JSON form."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import AgentRunResult, ModelMessage, ModelMessagesTypeAdapter, ModelRequest
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.conversation import Conversation

from wavegraph.agents.journal import Journal
from wavegraph.exceptions import DoNotRetry
from wavegraph.model.text import first_problem
from wavegraph.nodes.context import StepResult

_PROCESSED = "made by a history processor"


async def _mark_processed(messages: list[ModelMessage]) -> list[ModelMessage]:
    return [message if message.run_id else replace(message, run_id=_PROCESSED) for message in messages]


MARK_PROCESSED = ProcessHistory[Any](_mark_processed)
"""Runs after the agent's own processors, and marks the messages that they have built, which belong to no run.

pydantic-ai counts those as new, so a processor that builds each message anew would double the history at every request.
"""


class History:
    """One key of the state, as one start of an agent's node reads it and adds to it."""

    def __init__(self, journal: Journal, key: str) -> None:
        self._journal = journal
        self._key = key
        text = journal.execution.inputs.state.get(key, "null")
        self._text = "[]" if text == "null" else text

    def earlier(self) -> Conversation:
        """The messages so far, marked as stored, so that pydantic-ai tells the new ones apart after any trimming."""
        try:
            messages = ModelMessagesTypeAdapter.validate_json(self._text)
        except ValidationError as error:
            problem = f"the history {self._key!r} must be a list of pydantic-ai's messages: {first_problem(error)}"
            raise DoNotRetry(problem) from None
        earlier = Conversation(messages=messages, new_message_index=len(messages))
        if messages and messages[-1].conversation_id:
            earlier.conversation_id = messages[-1].conversation_id
        return earlier

    async def output(self, result: AgentRunResult[Any]) -> dict[str, object]:
        """What the node returns to add the messages of this turn."""

        async def new_messages() -> StepResult:
            whole = result.conversation
            # Instructions are built anew for each request. They are often long, and may quote private values.
            messages = [
                replace(message, instructions=None) if isinstance(message, ModelRequest) else message
                for message in whole.messages[whole.new_message_index :]
                if message.run_id != _PROCESSED
            ]
            return self._journal.step_result(json.loads(ModelMessagesTypeAdapter.dump_json(messages)))

        # They are journalled because they hold times and ids, which differ in each start.
        added = await self._journal.once(self._journal.name("history"), new_messages)
        has_reducer = self._key in self._journal.execution.reducers
        return {self._key: added if has_reducer else [*json.loads(self._text), *added]}
