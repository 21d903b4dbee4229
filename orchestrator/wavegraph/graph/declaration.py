"""The nodes, edges and routers that a `Graph` was given. They are checked later, as calls may come in any order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavegraph.model.schedules import ScheduleSpec
from wavegraph.model.topology import MapSpec


@dataclass
class DeclaredNode:
    name: str
    body: Any
    """A callable, another graph's `Declaration`, or `None`."""
    options: dict[str, Any]
    key: str | None = None
    map: MapSpec | None = None
    undo: DeclaredNode | None = None
    """Its options are only those that it has of its own."""
    reads: frozenset[str] = frozenset()
    """The keys of the state that it is known to read."""

    def renames(self, option: str) -> dict[str, str] | None:
        """Its checked "inputs" or "outputs", as inner key to outer key. They are sorted, to give one version."""
        if (given := self.options.get(option)) is None:
            return None
        return {key: given[key] if isinstance(given, Mapping) else key for key in sorted(given)}


class DeclaredRouter(NamedTuple):
    node: str
    call: Any
    routes: Any
    several: bool


@dataclass(eq=False)
class Declaration:
    name: str
    max_steps: int
    join: str
    model: Any
    reducers: Any
    pinned: bool = False
    carry: Any = ()
    nodes: list[DeclaredNode] = field(default_factory=list)
    edges: list[tuple[str, str, bool | None]] = field(default_factory=list)
    routers: list[DeclaredRouter] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The problems that the builder's methods found in their own arguments."""
    on_end: DeclaredNode | None = None
    labels: Any = ()
    archive_retention: Any = None
    schedules: dict[str, tuple[ScheduleSpec, Any]] = field(default_factory=dict)
    """By name, each with its input, which is checked against the state model when the graph is compiled."""
