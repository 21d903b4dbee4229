"""Finds the branches that would end sooner in a subgraph, where they do not wait for the other nodes of each wave.

A *branch* starts at a node that follows a fork, and holds all that only it leads to. It stops before a node that has a
router or `on_error`, since the edges of a subgraph's node fire whichever way was taken inside. Each move is rehearsed,
so its time is the engine's, and it counts only if every node still has the same number of visits.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from wavegraph.engine.core.paths import breadth_first
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.topology import START, Edge, Topology

Waves: TypeAlias = list[list[str]]
Branch: TypeAlias = tuple[str, ...]
"""Its nodes. The first is its head, which is the only one that other nodes lead to."""

_VISITS = 10_000
"""About as many visits are rehearsed in the search, but the first move is always tried."""
_RESOLUTION = 1e-6


@dataclass(frozen=True)
class Advice:
    branches: list[Branch]
    """Each is to become a subgraph of its own."""
    seconds: float
    """The graph's time in waves after that."""


def time_in_waves(waves: Waves, seconds: Mapping[str, float]) -> float:
    return sum(max(seconds.get(name, 0) for name in wave) for wave in waves)


class BranchSearch:
    def __init__(
        self, graph: Topology, waves: Waves, seconds: Mapping[str, float], rehearse: Callable[[Topology], Waves]
    ) -> None:
        """`rehearse` gives the waves of a changed graph, with the labels that gave `waves`."""
        self._graph = graph
        self._wiring = wiring_of(graph)
        self._seconds = seconds
        self._rehearse = rehearse
        self._visits = Counter(name for wave in waves for name in wave)
        self._now = time_in_waves(waves, seconds)
        self._trials = max(_VISITS // self._visits.total(), 1)
        self._inside: dict[Branch, Waves] = {}

    def advice(self) -> Advice | None:
        """The quickest move that was tried, less the branches that add nothing to it."""
        best = Advice([], self._now)
        for branches in self._moves():
            if (moved := self._try(branches)) and moved.seconds < best.seconds - _RESOLUTION:
                best = moved
            if self._trials <= 0:
                break
        for branch in sorted(best.branches, key=len, reverse=True):
            fewer = [each for each in best.branches if each != branch]
            if fewer and (moved := self._try(fewer)) and moved.seconds < best.seconds + _RESOLUTION:
                best = moved
        return best if best.branches else None

    def _moves(self) -> Iterator[list[Branch]]:
        """The outermost branches together and then each alone, and the same for the branches inside those."""
        forks = (targets for targets in self._wiring.paths.values() if len(set(targets)) > 1)
        after_fork = {name for targets in forks for name in targets if name in self._visits and self._is_plain(name)}
        heads = [name for name in breadth_first(self._wiring.paths, [START]) if name in after_fork]
        while heads:
            level: list[Branch] = []
            inner: set[str] = set()
            for head in heads:
                if head not in inner and len(branch := self._branch(head)) > 1:
                    level.append(branch)
                    inner.update(branch[1:])
            yield from [level] if len(level) > 1 else ()
            yield from ([branch] for branch in level)
            heads = [head for head in heads if head in inner]

    def _is_plain(self, name: str) -> bool:
        return not self._graph.specs[name].routes and self._graph.specs[name].on_error is None

    def _branch(self, head: str) -> Branch:
        nodes, arrived = [head], Counter[str]()
        for node in nodes:
            for target in self._graph.in_order(self._wiring.targets[node]):
                arrived[target] += 1
                is_inside = arrived[target] == len(self._wiring.paths_into[target]) and target != head
                if is_inside and self._is_plain(target):
                    nodes.append(target)
        return tuple(nodes)

    def _try(self, branches: list[Branch]) -> Advice | None:
        """Rehearse the graph with one node for each branch. `None` if its visits differ, or no trial is left."""
        if self._trials <= 0:
            return None
        self._trials -= 1
        inside = {branch[0]: self._waves_inside(branch) for branch in branches}
        waves = self._rehearse(self._collapsed(branches))
        visits = Counter(
            name for wave in waves for node in wave for inner in inside.get(node, [[node]]) for name in inner
        )
        seconds = {head: time_in_waves(inner, self._seconds) for head, inner in inside.items()}
        return Advice(branches, time_in_waves(waves, {**self._seconds, **seconds})) if visits == self._visits else None

    def _waves_inside(self, branch: Branch) -> Waves:
        if branch not in self._inside:
            names = set(branch)
            pairs = [(node, target) for node in branch for target in self._wiring.targets[node] if target in names]
            edges = [Edge(START, branch[0]), *(Edge(*pair) for pair in pairs)]
            self._inside[branch] = self._rehearse(self._only(names, edges))
        return self._inside[branch]

    def _collapsed(self, branches: list[Branch]) -> Topology:
        """The graph in which the head of each branch stands for all of it."""
        heads = {name: branch[0] for branch in branches for name in branch}
        absorbed = {name for branch in branches for name in branch[1:]}
        edges = {
            (heads.get(edge.source, edge.source), edge.target): edge.back
            for edge in self._graph.edges
            if edge.target not in absorbed
        }
        return self._only(self._graph.specs.keys() - absorbed, [Edge(*pair, back) for pair, back in edges.items()])

    def _only(self, names: Collection[str], edges: list[Edge]) -> Topology:
        nodes = tuple(self._graph.specs[name] for name in self._graph.in_order(names))
        return replace(self._graph, nodes=nodes, edges=tuple(edges))
