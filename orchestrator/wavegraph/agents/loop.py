"""`Loop`: turns an agent into a node."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic_ai import UsageLimits
from pydantic_ai.agent import AbstractAgent

from wavegraph.agents.capability import journalling
from wavegraph.agents.history import MARK_PROCESSED, History
from wavegraph.agents.journal import Journal
from wavegraph.exceptions import DoNotRetry, GraphError
from wavegraph.graph.node import Node
from wavegraph.model.limits import Limit
from wavegraph.model.state import State, is_own_public
from wavegraph.nodes.caching import only_named
from wavegraph.nodes.calls import call_on_loop
from wavegraph.nodes.context import POSITION, Context
from wavegraph.nodes.inputs import own_model
from wavegraph.nodes.program import UserFunction
from wavegraph.nodes.templates import Template


class Loop:
    """Any pydantic-ai agent, with each model response and tool result journalled as it arrives."""

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        *,
        usage_limits: UsageLimits | None = None,
        limit: Limit | None = None,
        stream: bool = True,
    ) -> None:
        """`usage_limits` hold for one visit, however often it starts. `limit` is charged for each model call."""
        if not isinstance(agent, AbstractAgent):
            raise GraphError(f"Loop takes a pydantic-ai Agent, not {type(agent).__name__}. Write Loop(Agent(...)).")
        if limit is not None and not isinstance(limit, Limit):
            raise GraphError(f"Loop: limit must be a wavegraph.Limit, not {type(limit).__name__}")
        if usage_limits is not None and not isinstance(usage_limits, UsageLimits):
            raise GraphError(f"Loop: usage_limits must be pydantic-ai's UsageLimits, not {type(usage_limits).__name__}")
        if not isinstance(stream, bool):
            raise GraphError(f"Loop: stream must be True or False, not {stream!r}")
        self._agent = agent
        self._limit = limit
        self._usage_limits = usage_limits
        self._stream = stream

    def as_node(
        self,
        prompt: str | Callable[..., Any],
        *,
        key: str | None = None,
        deps: Callable[..., Any] | None = None,
        history: str | None = None,
    ) -> Node:
        """A node that sets `key`, by default its own name, to the agent's output.

        `prompt` is a template over the state, or a function of it, as is `deps`. In a map, the state has `item` too.
        `history` is the key of the earlier messages, which the agent is given and adds to. A map's items only read it.
        """
        if key is not None and not isinstance(key, str):
            raise GraphError(f"as_node: key must be a string, not {key!r}")
        if history is not None and (not history or not is_own_public(history) or history == key):
            raise GraphError(f"as_node: history must be a public key of the state, other than `key`, not {history!r}")
        prompt_of = _template(prompt) if isinstance(prompt, str) else _function_of_state(prompt, "prompt")
        deps_of = None if deps is None else _function_of_state(deps, "deps")

        async def agent_loop(first: Any, shared: Any = None, *, ctx: Context) -> Any:
            journal = Journal(stream=self._stream, limit=self._limit)
            state = first if ctx.item is None else {**shared, "item": first}
            user_prompt = await _call(prompt_of, state, ctx)
            dependencies = None if deps_of is None else await _call(deps_of, state, ctx)
            if history == (key or ctx.node) and ctx.item is None:
                raise DoNotRetry(f"the history and the output would both be {history!r}. Give as_node another `key`.")
            messages = None if history is None else History(journal, history)
            with journalling(journal):
                result = await self._agent.run(
                    user_prompt,
                    conversation=messages.earlier() if messages else None,
                    capabilities=[MARK_PROCESSED] if messages else None,
                    deps=dependencies,
                    usage_limits=self._usage_limits,
                    infer_name=False,
                )
                if ctx.item is not None:
                    return result.output
                return {key or ctx.node: result.output, **(await messages.output(result) if messages else {})}

        node = Node(agent_loop)
        node.key = key
        node.reads = frozenset(filter(None, [history, *(prompt_of.keys if isinstance(prompt_of, Template) else ())]))
        return node


def _template(text: str) -> Template:
    try:
        return Template(text)
    except ValueError as error:
        raise GraphError(f"as_node: the prompt is no valid template: {error}") from None


def _function_of_state(call: Callable[..., Any], name: str) -> Callable[..., Any]:
    try:
        return UserFunction.of(call, None).call
    except TypeError as error:
        raise GraphError(f"as_node: {name} must be a function of the state: {error}") from None


async def _call(call: Callable[..., Any], state: State, ctx: Context) -> Any:
    """Call a prompt or deps function. Its signature is read now, as one node may serve graphs with different models."""
    execution = POSITION.get().execution
    function = UserFunction.of(call, execution.model)
    given: object = state
    if function.model:
        given = only_named(own_model(execution.inputs.state, execution.inputs.private, function.model), execution.cache)
    return await call_on_loop(partial(call, given, **({"ctx": ctx} if function.takes_ctx else {})))
