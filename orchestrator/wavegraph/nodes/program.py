"""A graph with its code: what a process needs in order to run nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

from pydantic import BaseModel

from wavegraph.exceptions import DoNotRetry
from wavegraph.model.schedules import ScheduleSpec
from wavegraph.model.topology import Topology
from wavegraph.nodes.annotations import names_model
from wavegraph.nodes.failures import leaves
from wavegraph.nodes.local_cache import PROCESS_CACHE, LocalCache
from wavegraph.values.encoding import dumps, plain_scalar
from wavegraph.values.state_models import defaults_of, validate

RetryOn: TypeAlias = type[BaseException] | tuple[type[BaseException], ...] | Callable[[BaseException], bool]


@dataclass(frozen=True)
class UserFunction:
    """A user's callable, and what its signature asks for."""

    call: Callable[..., Any]
    is_async: bool
    takes_ctx: bool
    takes_state: bool
    model: type[BaseModel] | None
    """The graph's state model, if the state parameter is annotated with it."""

    @classmethod
    def of(cls, call: Callable[..., Any], model: type[BaseModel] | None, *, per_item: bool = False) -> UserFunction:
        """Raises TypeError if it cannot be called as a node, a router or, with `per_item`, the body of a map."""
        try:
            signature = inspect.signature(call)
        except ValueError:  # a builtin with no signature
            return cls(call, is_async=False, takes_ctx=False, takes_state=not per_item, model=None)
        takes_ctx = "ctx" in list(signature.parameters)[1:]
        others = [each for name, each in signature.parameters.items() if not (takes_ctx and name == "ctx")]
        state = [each for each in others if each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)][per_item:][:1]
        takes_state = bool(state) or not per_item
        signature.bind(*[None] * (per_item + takes_state), **({"ctx": None} if takes_ctx else {}))
        takes_model = model and state and names_model(state[0].annotation, model, call)
        return cls(call, is_async(call), takes_ctx, takes_state, model if takes_model else None)


@dataclass(frozen=True)
class NodeCode:
    body: UserFunction | Program
    router: UserFunction | None = None
    retry_on: RetryOn = BaseException

    def may_retry(self, error: BaseException) -> bool:
        """A group, as a `TaskGroup` raises, may be retried if each exception in it may."""
        causes = leaves(error)
        if any(isinstance(cause, DoNotRetry) for cause in causes):
            return False
        if isinstance(self.retry_on, type | tuple):
            return isinstance(error, self.retry_on) or all(isinstance(cause, self.retry_on) for cause in causes)
        if causes == [error]:
            return bool(self.retry_on(error))
        if _accepts(self.retry_on, error) and not _accepts(self.retry_on, Exception()):
            return True  # The function accepts this group but not just any exception, so it has looked inside.
        return all(_accepts(self.retry_on, cause) for cause in causes)


def _accepts(retry_on: Callable[[BaseException], bool], error: BaseException) -> bool:
    """False also if the function raises, as one that expects another kind of exception may."""
    try:
        return bool(retry_on(error))
    except Exception:
        return False


@dataclass(frozen=True)
class Callees:
    """How a run in one process finds the graphs of its child runs."""

    find: Callable[[str, Program | None, Program], Program]
    """It takes the graph's name, the program of the `Graph` that the node passed if it did, and the caller's."""
    may_spawn: bool = False
    """In the test kit, `ctx.spawn` runs the child to its end."""


@dataclass(frozen=True)
class Program:
    topology: Topology
    code: dict[str, NodeCode]
    model: type[BaseModel] | None = None
    callees: Callees | None = None
    """A subgraph's program has none."""
    schedules: tuple[ScheduleSpec, ...] = ()
    """They are kept out of the topology, so that they are no part of its version."""
    cache: LocalCache = PROCESS_CACHE
    """For its runs in one process."""

    @cached_property
    def subgraphs(self) -> dict[str, Program]:
        return {name: code.body for name, code in self.code.items() if isinstance(code.body, Program)}

    def at(self, path: Iterable[str]) -> Program:
        """The subgraph that these enclosing nodes lead to."""
        program = self
        for name in path:
            inner = program.code[name].body
            assert isinstance(inner, Program)
            program = inner
        return program

    def is_plain(self, node: str) -> bool:
        """Whether the node needs a thread."""
        body = self.code[node].body
        return not (isinstance(body, UserFunction) and body.is_async)

    def validate(self, texts: Mapping[str, str], what: str) -> BaseModel:
        assert self.model
        return validate(self.model, texts, what)

    def defaults(self, texts: dict[str, str]) -> dict[str, str]:
        """Validate an input, and return the JSON of the defaults to add to it."""
        assert self.model
        return defaults_of(self.model, texts, f"the input of {self.topology.name!r}")

    def lists_mapped(self, path: Sequence[str]) -> list[str]:
        """The keys that the maps among these enclosing nodes are over, by their names in the innermost graph."""
        keys: list[str] = []
        for spec in self.topology.along(path):
            if spec.map and spec.map.over != spec.map.item_key:
                keys.append(spec.map.over)
            keys = [inner for key in keys for inner in spec.inner_keys(key)]
        return keys


def is_async(call: object) -> bool:
    return inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__)


def label_text(label: object) -> str:
    """Labels are published as text, so `True`, `3` and enum members are known by their JSON."""
    label = plain_scalar(label)
    if isinstance(label, Enum):
        return label_text(label.value)
    if isinstance(label, str):
        return label
    return dumps(label) if label is None or isinstance(label, int | float) else f"<{type(label).__name__}>"
