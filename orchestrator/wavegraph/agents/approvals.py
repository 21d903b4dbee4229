"""Tool calls that need a person's consent. Each is a question, and those of one turn are asked together."""

from __future__ import annotations

import json

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolCallPart, ToolDenied

from wavegraph.agents.journal import Conversation
from wavegraph.exceptions import Suspended
from wavegraph.nodes.asking import request_human_input
from wavegraph.nodes.context import Position

_ANSWER = {
    "description": 'true to allow the call; false, or {"refusal": "why"}, to refuse it',
    "type": ["boolean", "object"],
    "properties": {"refusal": {"type": "string"}},
    "required": ["refusal"],
    "additionalProperties": False,
}


def decide(conversation: Conversation, requests: DeferredToolRequests) -> DeferredToolResults | None:
    """Ask about each call that needs approval. The turn's other calls have already ended or asked their questions."""
    results = DeferredToolResults()
    for call in requests.approvals:
        try:
            results.approvals[call.tool_call_id] = _ask(conversation, call, requests.metadata.get(call.tool_call_id))
        except Suspended as question:
            conversation.pause = question
    conversation.raise_pause()
    return results if results.approvals else None


def _ask(conversation: Conversation, call: ToolCallPart, details: object) -> bool | ToolDenied:
    journal = conversation.journal
    about = journal.public({"tool": call.tool_name, "args": call.args_as_dict(), "details": details})
    question = f"Call {call.tool_name} with {json.dumps(about['args'], ensure_ascii=False)}?"
    with Position(journal.execution, journal.name("approval", conversation.latest, call.tool_call_id)):
        answer: bool | dict[str, str] = request_human_input(question, schema=_ANSWER, metadata=about)
    return answer if isinstance(answer, bool) else ToolDenied(answer["refusal"])
