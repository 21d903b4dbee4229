"""What agents write in a visit's journal, and under which names.

A name says where a call stands in its conversation, never when it was made, so parallel calls may end in any order.
"""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import record_durable_unit
from pydantic_core import to_json

from wavegraph.agents.api_keys import keys_in_environment, without
from wavegraph.exceptions import Suspended
from wavegraph.model.codec import digest
from wavegraph.model.formats import BASE_FORMAT, check_format
from wavegraph.model.limits import Limit
from wavegraph.model.rows import Usage
from wavegraph.nodes.context import POSITION, Context, StepResult


class Journal:
    """The journal as one start of an agent's node uses it. The agents that its tools call share it."""

    def __init__(self, *, stream: bool, limit: Limit | None) -> None:
        self.limit = limit
        self.stream = stream
        self.execution = POSITION.get().execution
        self.execution.secrets.update(keys_in_environment())
        self.ctx = Context(self.execution)
        self.handled_errors: list[BaseException] = []
        """Errors for which an inner agent's response was rejected. The outer agents must not reject theirs too."""
        self.inner_ends: list[Future[None]] = []
        """A future for the end of each inner agent's run, which may be on another thread."""
        self._named: Counter[str] = Counter()

    def converse(self, run: RunContext[Any]) -> Conversation:
        """Begin a conversation. An inner agent's is named by its prompt, since inner agents may start in any order."""
        if not self._named:
            return Conversation(self, run, self.name("agent"), is_inner=False)
        return Conversation(self, run, self.name("agent", POSITION.get().step, run.model.model_id, run.prompt), True)

    def name(self, kind: str, *parts: object) -> str:
        """A new entry's name. The same parts give the same series of names each time that the node starts."""
        stem = f"_{kind}/{digest(*parts)}"
        self._named[stem] += 1
        return f"{stem}/{self._named[stem]}"

    def has(self, name: str) -> bool:
        return name in self.execution.inputs.journal

    async def once(self, name: str, call: Callable[[], Awaitable[StepResult]]) -> Any:
        """The value that `call` gave, now or in an earlier start."""
        is_new = not self.has(name)
        entry = await self.ctx.astep(name, call)
        record_durable_unit(executed=is_new)  # pydantic-ai drops its spans of what was only replayed
        check_format(entry.get("format"), "an agent's journal")
        return entry["value"]

    def step_result(self, value: object, usage: Usage | None = None, streamed: list[Any] | None = None) -> StepResult:
        return StepResult({"format": BASE_FORMAT, "value": self.public(value)}, usage, self.public(streamed))

    def public(self, value: object) -> Any:
        """The value's JSON form, with API keys masked."""
        text = to_json(value, bytes_mode="base64", inf_nan_mode="null").decode()
        return json.loads(without(self.execution.secrets, text))


@dataclass
class Conversation:
    """One run of one agent."""

    journal: Journal
    run: RunContext[Any]
    name: str
    is_inner: bool
    responses: int = 0
    latest: str | None = None
    """The name of the response that the agent is acting on."""
    tools: list[asyncio.Task[Any]] = field(default_factory=list)
    pause: Suspended | None = None
    """A wait that is held back until the other calls of its turn have ended, or have begun to wait too."""

    def raise_pause(self) -> None:
        if self.pause:
            raise self.pause

    def event(self, kind: str, **fields: object) -> dict[str, object]:
        """The data of a `NodeStreamEvent`."""
        return {"type": kind, **fields, **({"inner": True} if self.is_inner else {})}
