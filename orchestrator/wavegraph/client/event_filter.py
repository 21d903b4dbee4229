"""Which of a run's events a reader wants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self, get_args

from wavegraph.exceptions import InvalidInput
from wavegraph.model.events import GraphStreamEvent, NodeEvent
from wavegraph.model.text import did_you_mean, full_name, listing
from wavegraph.model.topology import Topology
from wavegraph.store.catalog import Catalog
from wavegraph.values.submission import check_names

TYPES: list[str] = [kind.model_fields["type"].default for kind in get_args(GraphStreamEvent)]


@dataclass(frozen=True)
class EventFilter:
    """`None` lets every type, or every node, pass."""

    types: frozenset[str] | None = None
    nodes: frozenset[str] | None = None
    """Full names. A subgraph's node stands for all that is inside it. Events that are of no node always pass."""

    @classmethod
    def of(cls, types: Iterable[str] | None, nodes: Iterable[str] | None) -> Self:
        if types is not None:
            types = frozenset(check_names(types, "types", "an event's type"))
            if unknown := min(types.difference(TYPES), default=None):
                hint = did_you_mean(unknown, TYPES) or f" There are {', '.join(TYPES)}."
                raise InvalidInput(f"no event has the type {unknown!r}.{hint}")
        return cls(types, None if nodes is None else frozenset(check_names(nodes, "nodes", "a node's name")))

    def select(self, event: GraphStreamEvent) -> GraphStreamEvent | None:
        """The event, if it passes."""
        if self.types is not None and event.type not in self.types:
            return None
        if self.nodes is None or not isinstance(event, NodeEvent):
            return event
        path = [*event.scope, event.node]
        return None if self.nodes.isdisjoint(full_name(path[:end], name) for end, name in enumerate(path)) else event


def check_nodes(catalog: Catalog, graph: str, nodes: Iterable[str]) -> None:
    """Refuse a name that no version of the graph has. A misspelt one would otherwise give a silent stream."""
    missing, known = set(nodes), set[str]()
    for version in catalog.versions(graph) if missing else ():
        known.update(_full_names(catalog.topology(version), []))
        if missing <= known:
            return
    if unknown := min(missing - known, default=None):
        hint = did_you_mean(unknown, known) or f" There are {listing(sorted(known))}."
        raise InvalidInput(f"the graph {graph!r} has no node {unknown!r}.{hint}")


def _full_names(topology: Topology, path: list[str]) -> Iterator[str]:
    for name, spec in topology.runnable.items():
        yield full_name(path, name)
        if spec.graph:
            yield from _full_names(spec.graph, [*path, name])
