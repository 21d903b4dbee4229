"""What follows from a graph's edges alone: its paths, its back edges, and so each node's inputs.

An edge is a back edge when its source cannot run before its target has. Neither test below looks at the order in which
anything was declared.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from wavegraph.engine.core.paths import Dominators, Links, reach, reverse
from wavegraph.model.topology import START, Topology

_KNOWN: dict[int, Wiring] = {}


def wiring_of(graph: Topology) -> Wiring:
    """A graph's wiring, which is worked out once and kept for as long as the graph is in use."""
    if id(graph) not in _KNOWN:
        edges = [(edge.source, edge.target, edge.back) for edge in graph.edges]
        jumps = {node.name: node.jumps for node in graph.nodes}
        _KNOWN[id(graph)] = Wiring(START, edges, jumps, waits={node.name for node in graph.nodes if node.join == "all"})
        weakref.finalize(graph, _KNOWN.pop, id(graph), None)
    return _KNOWN[id(graph)]


class Wiring:
    def __init__(self, root: str, edges: Sequence[tuple[str, str, bool | None]], jumps: Links, waits: set[str]) -> None:
        """`edges` are (source, target, declared as back); `waits` are the nodes that wait for all their inputs."""
        self._root = root
        self._jumps: Links = {root: (), **jumps}
        self._waits = waits
        self.targets: dict[str, list[str]] = {node: [] for node in self._jumps}
        for source, target, _ in edges:
            self.targets[source].append(target)
        self.paths = {node: [*targets, *self._jumps[node]] for node, targets in self.targets.items()}
        self.paths_into = reverse(self.paths)
        self.dominators = Dominators(self.paths, root)

        self.back_edges = {
            (source, target)
            for source, target, back in edges
            if back or (back is None and self.dominators.dominates(target, source))
        }
        self.inputs: dict[str, set[str]] = {node: set() for node in self.targets}
        for source, target, _ in edges:
            if (source, target) not in self.back_edges:
                self.inputs[target].add(source)
        self._break_deadlocks({(source, target) for source, target, back in edges if back is None})
        self.forward = reverse(self.inputs)

    def _break_deadlocks(self, undeclared: set[tuple[str, str]]) -> None:
        """Find the back edges that dominators miss, by simulating a run in which every jump is taken.

        If a join gets stuck on an input that the join itself leads to, the edge from that input is a back edge.
        """
        ran: set[str] = set()
        missing = {node: set(inputs) if node in self._waits else set() for node, inputs in self.inputs.items()}
        stuck: set[str] = set()
        ready = [self._root]
        while True:
            while ready:
                node = ready.pop()
                if node in ran:
                    continue
                ran.add(node)
                ready.extend(self._jumps[node])
                for target in self.targets[node]:
                    missing[target].discard(node)
                    if missing[target]:
                        stuck.add(target)
                    else:
                        ready.append(target)
            stuck -= ran
            found = undeclared.intersection(
                (source, node)
                for node in stuck
                for source in missing[node] & reach(self.paths, [node], through=lambda each: each not in ran)
            )
            if not found:
                return
            self.back_edges |= found
            for source, node in found:
                self.inputs[node].discard(source)
                missing[node].discard(source)
            ready = [node for node in stuck if not missing[node]]
