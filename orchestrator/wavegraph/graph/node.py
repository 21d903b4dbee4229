"""A node's function together with its options."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from wavegraph.model.caching import Cache
from wavegraph.model.limits import Limit
from wavegraph.model.topology import Join
from wavegraph.nodes.program import RetryOn

if TYPE_CHECKING:
    from wavegraph.graph.builder import Graph

Body: TypeAlias = "Callable[..., Any] | Graph"


class HandlerOptions(TypedDict, total=False):
    """The options of a node that an undo and `on_end` have too."""

    retries: int
    backoff: float
    retry_on: RetryOn
    timeout: float | None
    queue: str
    limit: Limit | None


class NodeOptions(TypedDict, total=False):
    join: Join
    max_visits: int
    retries: int
    backoff: float
    retry_on: RetryOn
    on_error: str | None
    timeout: float | None
    queue: str
    limit: Limit | None
    undo: Callable[..., Any] | Node | None
    inputs: Mapping[str, str] | Sequence[str] | None
    outputs: Mapping[str, str] | Sequence[str] | None
    cache: Cache | None


class Node:
    """`Node(fn, retries=2)` is a node that lacks only a name. `Node(retries=2)` is options to share among nodes."""

    key: str | None = None
    """The key of the state that the node sets, if it is known to set just one."""
    reads: frozenset[str] = frozenset()
    """The keys of the state that it is known to read."""

    def __init__(self, fn: Body | None = None, **options: Unpack[NodeOptions]) -> None:
        self.fn = fn
        self.options = options

    def __repr__(self) -> str:
        arguments = [repr(self.fn)] if self.fn else []
        return f"Node({', '.join([*arguments, *(f'{name}={value!r}' for name, value in self.options.items())])})"
