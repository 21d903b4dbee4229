"""Tool calls: each is made once, and whatever it tells the model is journalled."""

from __future__ import annotations

import asyncio
import json
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic_ai import CallDeferred, RunContext, WrapperToolset
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import PydanticSerializationError

from wavegraph.agents.journal import Conversation
from wavegraph.agents.outcomes import SIGNALS, ToolOutcome
from wavegraph.exceptions import InvalidInput, Suspended
from wavegraph.model.rows import Usage
from wavegraph.nodes.context import StepResult


@dataclass
class JournalledToolset(WrapperToolset[Any]):
    conversation: Conversation

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        conversation, journal = self.conversation, self.conversation.journal
        mode = ctx.tool_manager and ctx.tool_manager.get_parallel_execution_mode()
        runs_alone = tool.tool_def.sequential or mode == "sequential"
        if runs_alone:
            conversation.raise_pause()
        step = journal.name("tool", conversation.latest, name, ctx.tool_call_id)
        conversation.tools.append(asyncio.create_task(journal.once(step, partial(self._call, tool_args, ctx, tool))))
        try:
            entry = await asyncio.shield(conversation.tools[-1])
        except BaseException as error:
            if (wait := _wait_in(error)) is None or runs_alone:
                raise
            conversation.pause = wait
            raise CallDeferred from None  # so pydantic-ai lets the rest of the turn go on
        outcome = ToolOutcome.model_validate_json(json.dumps(entry))
        if outcome.spent:
            ctx.usage.incr(outcome.spent)
        return outcome.deliver()

    async def _call(self, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> StepResult:
        name, before = tool.tool_def.name, copy(ctx.usage)
        own = replace(ctx, usage=copy(before))  # a copy, so that parallel calls' usage is not mixed in
        try:
            outcome = ToolOutcome.returned(await self.wrapped.call_tool(name, args, own, tool))
        except SIGNALS as error:
            outcome = ToolOutcome.raised(error)
        if own.usage != before:
            outcome.spent = own.usage - before
        try:
            entry = outcome.entry()
        except PydanticSerializationError as error:
            raise InvalidInput(f"the tool {name!r} must return what can be stored as JSON: {error}") from None
        if outcome.kind in ("approval", "deferred"):
            return self.conversation.journal.step_result(entry)
        said = {"error" if outcome.kind in ("retry", "failed") else "result": entry["result"]["return_value"]}
        event = self.conversation.event("tool_result", id=ctx.tool_call_id, tool=name, **said)
        return self.conversation.journal.step_result(entry, Usage(tool_calls=1), [event])


def _wait_in(error: BaseException) -> Suspended | None:
    """Find the wait that stopped a tool, also inside the exception group of a task group."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_wait_in, error.exceptions)), None)
    return error if isinstance(error, Suspended) else None
