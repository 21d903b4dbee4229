"""Tool calls: each is made once, and whatever it tells the model is journalled."""

from __future__ import annotations

import asyncio
import json
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, RunUsage, ToolReturn, WrapperToolset
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import PydanticSerializationError

from wavegraph.agents.journal import Conversation
from wavegraph.exceptions import InterruptException, InvalidInput
from wavegraph.model.rows import Usage
from wavegraph.nodes.context import Receipt


class _Outcome(BaseModel):
    """How a call ended, unless it was with an error that fails the node."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", defer_build=True)

    kind: Literal["value", "tool_return", "retry", "failed", "approval", "deferred"]
    result: ToolReturn[Any]
    spent: RunUsage | None = None
    """What the agents that it called added to the usage of this one."""

    def deliver(self) -> Any:
        value = self.result.return_value
        match self.kind:
            case "retry":
                raise ModelRetry(str(value))
            case "failed":
                raise ToolFailed(str(value))
            case "approval":
                raise ApprovalRequired(self.result.metadata)
            case "deferred":
                raise CallDeferred(self.result.metadata)
        return value if self.kind == "value" else self.result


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
            if (question := _question_in(error)) is None or runs_alone:
                raise
            conversation.pause = question
            raise CallDeferred from None  # so pydantic-ai lets the rest of the turn go on
        outcome = _Outcome.model_validate_json(json.dumps(entry))
        if outcome.spent:
            ctx.usage.incr(outcome.spent)
        return outcome.deliver()

    async def _call(self, args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]) -> Receipt:
        name, before = tool.tool_def.name, copy(ctx.usage)
        own = replace(ctx, usage=copy(before))  # or its share could not be told from its siblings'
        try:
            value = await self.wrapped.call_tool(name, args, own, tool)
            is_plain = not isinstance(value, ToolReturn)
            outcome = _outcome("value", ToolReturn(value)) if is_plain else _outcome("tool_return", value)
        except (ModelRetry, ValidationError) as error:
            outcome = _outcome("retry", ToolReturn(str(error)))
        except ToolFailed as error:
            outcome = _outcome("failed", ToolReturn(error.message))
        except (ApprovalRequired, CallDeferred) as error:
            kind = "approval" if isinstance(error, ApprovalRequired) else "deferred"
            outcome = _outcome(kind, ToolReturn(None, metadata=error.metadata))
        if own.usage != before:
            outcome.spent = own.usage - before
        try:
            entry = json.loads(outcome.model_dump_json())
        except PydanticSerializationError as error:
            raise InvalidInput(f"the tool {name!r} must return what can be stored as JSON: {error}") from None
        if outcome.kind in ("approval", "deferred"):
            return self.conversation.journal.receipt(entry)
        said = {"error" if outcome.kind in ("retry", "failed") else "result": entry["result"]["return_value"]}
        event = self.conversation.event("tool_result", id=ctx.tool_call_id, tool=name, **said)
        return self.conversation.journal.receipt(entry, Usage(tool_calls=1), [event])


def _outcome(kind: Any, result: ToolReturn[Any]) -> _Outcome:
    return _Outcome.model_construct(kind=kind, result=result)


def _question_in(error: BaseException) -> InterruptException | None:
    """A task group inside the tool wraps it."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_question_in, error.exceptions)), None)
    return error if isinstance(error, InterruptException) else None
