"""A graph without its code: all that coordinators and clients know of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from wavegraph.model.caching import CacheSpec
from wavegraph.model.codec import Codec
from wavegraph.model.formats import Feature
from wavegraph.model.limits import Limit
from wavegraph.model.state import Schema

START = "START"
END = "END"
DEFAULT_QUEUE = "default"
ON_END = "_on_end"
"""The name under which a graph's `on_end` runs."""
NO_LABEL = "[]"
"""How events and plans show that a router has returned an empty list."""

Reducer: TypeAlias = Literal["append", "merge", "sum"]
Join: TypeAlias = Literal["all", "any", "settled"]


def undo_name(node: str) -> str:
    """The name under which a node's undo runs."""
    return f"{node}:undo"


@dataclass(frozen=True)
class MapSpec:
    over: str
    concurrency: int | None = None
    tolerate: int = 0
    errors_key: str | None = None
    item_key: str | None = None
    result_key: str | None = None


@dataclass(frozen=True)
class NodeSpec:
    name: str
    join: Join = "all"
    max_visits: int = 3
    retries: int = 0
    backoff: float = 0.5
    on_error: str | None = None
    timeout: float | None = None
    queue: str = DEFAULT_QUEUE
    routes: dict[str, tuple[str, ...]] | None = None
    """Label to targets, when the node has a router. `END` is no target."""
    key: str | None = None
    """The key that the node is known to set."""
    graph: Topology | None = None
    map: MapSpec | None = None
    limit: Limit | None = None
    undo: NodeSpec | None = None
    cache: CacheSpec | None = None
    inputs: dict[str, str] | None = None
    """The only public keys that its subgraph starts with, each with the key here that it is copied from."""
    outputs: dict[str, str] | None = None
    """The only keys that leave its subgraph, each with the key here that it becomes."""
    several: bool = False
    """Its router is declared to return several labels, so a plan tries them together."""

    def inner_keys(self, outer: str) -> list[str]:
        """The keys of its subgraph that start as this public key."""
        return [outer] if self.inputs is None else [inner for inner, key in self.inputs.items() if key == outer]

    def outer_key(self, inner: str) -> str | None:
        """The key that this key of its subgraph becomes, or `None` if it stays inside."""
        return inner if self.outputs is None else self.outputs.get(inner)

    def targets_of(self, label: str | Iterable[str]) -> tuple[str, ...]:
        """The nodes that one label of its router leads to, or several labels together."""
        routes, labels = self.routes or {}, [label] if isinstance(label, str) else label
        return tuple(dict.fromkeys(target for each in labels for target in routes[each]))

    @property
    def signature(self) -> str:
        """Its name, and the list that it maps over. An undo can only be called while these stay the same."""
        return f"{self.name}[{self.map.over}]" if self.map else self.name

    @property
    def jumps(self) -> list[str]:
        """Every node that this one can jump to."""
        routed = [target for targets in (self.routes or {}).values() for target in targets]
        return routed if self.on_error is None else [*routed, self.on_error]


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    back: bool | None = None
    """As declared; `None` leaves it to the rule."""


@dataclass(frozen=True)
class Topology:
    name: str
    nodes: tuple[NodeSpec, ...]
    edges: tuple[Edge, ...]
    max_steps: int = 50
    reducers: dict[str, Reducer] = field(default_factory=dict)
    schema: Schema | None = None
    pinned: bool = False
    """Its runs change version only on request. True as well if any subgraph is pinned."""
    features: tuple[Feature, ...] = ()
    """What a process must support to handle runs of this graph, its subgraphs included."""
    carry: tuple[str, ...] = ()
    """The keys that pass from one run of a series to the next."""
    on_end: NodeSpec | None = None
    labels: tuple[str, ...] = ()
    """The keys of the input that become labels of the run."""
    archive_retention: float | None = None
    """For how many seconds its runs are kept in the archive. This is no part of its version."""
    version: Annotated[str, Field(exclude=True)] = field(default="", compare=False)
    """Filled in by the compiler or the catalog, and empty in a subgraph. It is not stored with the topology."""

    @cached_property
    def specs(self) -> dict[str, NodeSpec]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def runnable(self) -> dict[str, NodeSpec]:
        """All that work can be of, by name: its nodes, and its handlers, which are the undos and `on_end`."""
        handlers = filter(None, [*(node.undo for node in self.nodes), self.on_end])
        return self.specs | {handler.name: handler for handler in handlers}

    @cached_property
    def undoable(self) -> frozenset[str]:
        """The nodes that have an undo, at any depth, each as the `signature`s that lead to it."""
        inner = (f"{node.signature}/{each}" for node in self.nodes if node.graph for each in node.graph.undoable)
        return frozenset([*inner, *(node.signature for node in self.nodes if node.undo)])

    @cached_property
    def is_composed(self) -> bool:
        """Whether it declares `inputs`, `outputs` or `several`, at any depth."""
        return any(
            node.several or (node.inputs, node.outputs) != (None, None) or (node.graph and node.graph.is_composed)
            for node in self.nodes
        )

    @cached_property
    def queues(self) -> frozenset[str]:
        """The queues that a run of this graph can send work to."""
        inner = (node.graph.queues for node in self.nodes if node.graph)
        return frozenset(spec.queue for spec in self.runnable.values()).union(*inner)

    @cached_property
    def largest_concurrency(self) -> int:
        """The largest `concurrency` that any of its maps declares, at any depth."""
        inner = (node.graph.largest_concurrency for node in self.nodes if node.graph)
        return max([0, *inner, *(node.map.concurrency or 0 for node in self.nodes if node.map)])

    @cached_property
    def schemas(self) -> list[Schema]:
        """The schemas of its own state and of its subgraphs' states, outermost first."""
        inner = [schema for node in self.nodes if node.graph for schema in node.graph.schemas]
        return [self.schema, *inner] if self.schema else inner

    @cached_property
    def _rank(self) -> dict[str, int]:
        return {node.name: rank for rank, node in enumerate(self.nodes)}

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Each name once, as the nodes were declared."""
        return sorted(set(names), key=self._rank.__getitem__)

    def along(self, names: Sequence[str]) -> list[NodeSpec]:
        """The specs of a node and of the subgraph nodes that enclose it, outermost first."""
        return [self.at(names[:depth]).specs[name] for depth, name in enumerate(names)]

    def at(self, path: Iterable[str]) -> Topology:
        """The subgraph that these enclosing nodes lead to."""
        topology = self
        for name in path:
            inner = topology.specs[name].graph
            assert inner is not None
            topology = inner
        return topology


TOPOLOGY: Codec[Topology] = Codec(Topology, "a published graph")
