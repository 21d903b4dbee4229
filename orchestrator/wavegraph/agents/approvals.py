"""Tool calls that need a person's consent. Each is a question, and those of one turn are asked together."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolApproved,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.tool_manager import ToolManager

from wavegraph.agents.journal import Conversation
from wavegraph.exceptions import Suspended
from wavegraph.model.text import first_problem
from wavegraph.nodes.asking import Inquiry
from wavegraph.nodes.context import Position
from wavegraph.values.approvals import approval_schema, decision_of


async def decide(
    conversation: Conversation, run: RunContext[Any], requests: DeferredToolRequests
) -> DeferredToolResults | None:
    """Ask about each call that needs approval. The turn's other calls have already ended or asked their questions."""
    assert run.tool_manager
    results = DeferredToolResults()
    for call in requests.approvals:
        try:
            decision = await _ask(conversation, run.tool_manager, call, requests.metadata.get(call.tool_call_id))
        except Suspended as question:
            conversation.pause = question
            continue
        results.approvals[call.tool_call_id] = decision
        if isinstance(decision, ToolApproved) and decision.override_args is not None:
            # pydantic-ai leaves the model's own arguments in the history, so the model would report those as used.
            run.enqueue(
                f"The person who approved the call {call.tool_call_id} of {call.tool_name} corrected it. "
                f"It was made with {_shown(decision.override_args)}."
            )
    conversation.raise_pause()
    return results if results.approvals else None


async def _ask(
    conversation: Conversation, tools: ToolManager[Any], call: ToolCallPart, details: object
) -> ToolApproved | ToolDenied:
    journal, tool = conversation.journal, tools.get_tool_def(call.tool_name)
    about = journal.public({"tool": call.tool_name, "args": call.args_as_dict(), "details": details})
    schema = approval_schema(journal.public(tool.parameters_json_schema if tool else {}), about["args"])
    with Position(journal.execution, journal.name("approval", conversation.latest, call.tool_call_id)):
        inquiry = Inquiry(f"Call {call.tool_name} with {_shown(about['args'])}?", schema=schema, metadata=about)
    while True:
        decision = decision_of(json.loads(inquiry.answer()), schema)
        if isinstance(decision, bool):
            return ToolApproved() if decision else ToolDenied()
        if "refusal" in decision:
            return ToolDenied(decision["refusal"])
        args = about["args"] | decision["args"]
        try:
            await tools.validate_tool_call(replace(call, args=args), approved=True, wrap_validation_errors=False)
        except (ValidationError, ModelRetry, ToolFailed) as error:  # The mistake is the person's, not the model's.
            inquiry.refuse(
                journal.public(first_problem(error) if isinstance(error, ValidationError) else error.message)
            )
        else:
            return ToolApproved(override_args=args)


def _shown(args: dict[str, Any]) -> str:
    return json.dumps(args, ensure_ascii=False)
