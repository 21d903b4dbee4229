"""Roles, and the `Caller` who holds them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self, TypeAlias, get_args

Role: TypeAlias = Literal["read", "submit", "answer", "signal", "operate"]
Graphs: TypeAlias = Literal["*"] | list[str]
"""All graphs, or those with these names."""

ROLES: tuple[Role, ...] = get_args(Role)

CALLER = "wavegraph.caller"
"""The key in a request's ASGI scope that holds its `Caller`."""

_INCLUDE_READ: tuple[Role, ...] = ("read", "answer", "operate")


@dataclass(frozen=True)
class Caller:
    name: str | None = None
    """A name that a token or a trusted proxy vouches for."""
    roles: Mapping[Role, Graphs] = field(default_factory=dict)

    @classmethod
    def holding(cls, roles: Mapping[Role, Graphs], name: str | None = None) -> Self:
        """Nobody can answer or operate blindly, so those roles bring `read` for their graphs."""
        readable = [roles[role] for role in _INCLUDE_READ if role in roles]
        read: Graphs = "*" if "*" in readable else sorted({graph for graphs in readable for graph in graphs})
        return cls(name, {**roles, "read": read} if read else roles)

    def may(self, role: Role, graph: str | None = None) -> bool:
        """Whether the caller has the role for this graph or, with `None`, for all graphs."""
        graphs = self.graphs(role)
        return graphs is None or graph in graphs

    def graphs(self, role: Role) -> tuple[str, ...] | None:
        """The graphs for which the caller has the role. `None` means all."""
        graphs = self.roles.get(role, [])
        return None if graphs == "*" else tuple(graphs)

    def knows(self, graph: str | None) -> bool:
        """Whether the caller has any role for the graph. Otherwise its runs are said not to exist."""
        return any(self.may(role, graph) for role in self.roles)


ALL_ROLES: Mapping[Role, Graphs] = dict.fromkeys(ROLES, "*")
