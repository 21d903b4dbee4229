"""Where we hook into pydantic-ai: one capability, added to each run of an agent while it runs.

pydantic-ai's `durable_exec` base class would have to be there when the agent is built, needs a name for the agent and
an id for each toolset, and treats an agent that a tool calls as a part of that one call.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    Agent,
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    UnexpectedModelBehavior,
)
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.durable_exec import replay_scope
from pydantic_ai.models import Model

from wavegraph.agents.approvals import decide
from wavegraph.agents.journal import Conversation, Journal
from wavegraph.agents.responses import JournalledModel, reject_latest
from wavegraph.agents.tools import JournalledToolset
from wavegraph.nodes.context import POSITION

_JOURNAL: ContextVar[Journal] = ContextVar("wavegraph_agent_journal")


@contextmanager
def journalling(journal: Journal) -> Iterator[None]:
    """Every agent that runs in here is journalled: the node's own, and those that it calls."""
    token = _JOURNAL.set(journal)
    try:
        with replay_scope():
            yield
    finally:
        _JOURNAL.reset(token)


class _Journalling(AbstractCapability[Any]):
    _conversation: Conversation

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def for_run(self, ctx: RunContext[Any]) -> _Journalling:
        self._conversation = self._journal.converse(ctx)
        return self

    def get_wrapper_model(self, model: Model) -> Model:
        return JournalledModel(model, self._conversation)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return JournalledToolset(toolset, self._conversation)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        return await decide(self._conversation, ctx, requests)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        conversation, end = self._conversation, Future[None]()
        conversation.run = ctx
        if conversation.is_inner:
            end.set_running_or_notify_cancel()
            self._journal.inner_ends.append(end)
        try:
            result = await self._with_siblings_finished(handler)
        except Exception as error:
            conversation.raise_pause()
            if isinstance(error, UnexpectedModelBehavior) and error not in self._journal.handled_errors:
                self._journal.handled_errors.append(error)
                await reject_latest(conversation)
            raise
        finally:
            end.set_result(None)
        conversation.raise_pause()
        return result

    async def _with_siblings_finished(self, handler: WrapRunHandler) -> AgentRunResult[Any]:
        """Run the agent, then wait for its running tool calls. A call that is not journalled would be made again."""
        tools = self._conversation.tools
        inner_ends = [] if self._conversation.is_inner else self._journal.inner_ends
        try:
            return await handler()
        except asyncio.CancelledError:
            inner_ends = []
            for tool in tools:
                tool.cancel()
            raise
        finally:
            await asyncio.gather(*tools, return_exceptions=True)
            await asyncio.gather(*map(asyncio.wrap_future, inner_ends))


_plain_iter = Agent.iter


@wraps(_plain_iter)
def _iter(agent: Agent[Any, Any], *args: Any, **options: Any) -> Any:
    journal = _JOURNAL.get(None)
    if journal and journal.execution is POSITION.get().execution:  # a tool may run a graph, whose nodes are not ours
        options["capabilities"] = [*(options.get("capabilities") or ()), _Journalling(journal)]
    return _plain_iter(agent, *args, **options)


# Every way to run an agent ends in `iter`, and pydantic-ai has no other way to reach an agent that a tool calls.
Agent.iter = _iter  # type: ignore[method-assign,assignment]
