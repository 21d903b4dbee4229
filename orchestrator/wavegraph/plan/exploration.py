"""Rehearses the routers' choices, those nearest to the shortest way first, until all are tried or the bound is met."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import TypeAlias

from wavegraph.engine.core.paths import breadth_first, reach
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.rows import NodeState
from wavegraph.model.topology import START, NodeSpec
from wavegraph.plan.rehearsal import Label, Rehearsal, Stage

Trail: TypeAlias = tuple[tuple[str, Label], ...]
"""Each router that ran, with its label."""

_ROWS_A_VISIT = 50  # copying that many rows, or comparing a fifth as many, costs about as much as a visit


@dataclass(frozen=True)
class _Branch:
    """A rehearsal at the start of a wave. `detours` are the labels in that wave that leave the shortest way."""

    rehearsal: Rehearsal
    trail: Trail
    touched: frozenset[str]
    detours: Trail = ()


def _choices(spec: NodeSpec) -> Iterator[Label]:
    """Each label of a router. If it may return several, also each pair and all of them, which bounds their number."""
    routes = spec.routes or {}
    yield from routes
    if spec.several and len(labels := [label for label, targets in routes.items() if targets]) > 1:
        yield from combinations(labels, 2)
        yield tuple(labels)


class Exploration:
    def __init__(self, stage: Stage, shortest: Mapping[str, str], visits: int) -> None:
        self._stage = stage
        self._graph = stage.graph
        self._shortest = shortest
        self._left: float = visits
        self._seen: set[Hashable] = set()
        self._queue: deque[Iterator[_Branch]] = deque()
        self.complete = True

    def endings(self) -> Iterator[tuple[Rehearsal, Trail]]:
        """Yield each explored run and its labels. A run stops early at a point that an earlier run has reached."""
        if not self._routers:
            return
        self._queue.append(iter([_Branch(Rehearsal.begin(self._stage), (), frozenset())]))
        while self._queue and self.complete:
            for branch in self._queue.popleft():
                yield from self._follow(branch)
                if not self.complete:
                    break

    def _follow(self, branch: _Branch) -> Iterator[tuple[Rehearsal, Trail]]:
        rehearsal, trail, detours = self._copy(branch.rehearsal), branch.trail, branch.detours
        touched = set(branch.touched)
        if detours:
            self._queue.append(self._further(branch))
        while rehearsal.wave:
            names = [task.node for task in rehearsal.wave]
            if self._left < len(names):
                self.complete = False
                return
            self._left -= len(names)
            touched.update(names)
            if not detours and not self._routers.isdisjoint(names):
                if not self._is_new(rehearsal, touched):
                    break
                self._queue.append(self._further(_Branch(self._copy(rehearsal), trail, frozenset(touched))))
            labels: dict[str, Label] = {name: self._shortest[name] for name in names if name in self._shortest}
            labels.update(detours)
            trail, detours = (*trail, *labels.items()), ()
            rehearsal.finish_wave(labels)
        yield rehearsal, trail

    def _further(self, branch: _Branch) -> Iterator[_Branch]:
        """Yield the branches with one more detour. Only later routers are tried, so no combination comes twice."""
        names = [task.node for task in branch.rehearsal.wave]
        for name in names[names.index(branch.detours[-1][0]) + 1 :] if branch.detours else names:
            if name in self._routers:
                spec = self._graph.specs[name]
                tried = {frozenset(spec.targets_of(self._shortest[name]))}
                for label in _choices(spec):
                    if (targets := frozenset(spec.targets_of(label))) not in tried:
                        tried.add(targets)
                        yield replace(branch, detours=(*branch.detours, (name, label)))
                    elif isinstance(label, tuple):  # There may be millions of pairs that lead to the same nodes.
                        self._left -= 1 / _ROWS_A_VISIT
                        if self._left < 0:
                            self.complete = False
                            return

    def _copy(self, rehearsal: Rehearsal) -> Rehearsal:
        copy = rehearsal.copy()
        self._left -= 1 + len(copy.record.rows) / _ROWS_A_VISIT
        return copy

    def _is_new(self, rehearsal: Rehearsal, touched: set[str]) -> bool:
        """Whether no run was here before. Drops from `touched` the nodes that cannot be reached any more."""
        record, scope = rehearsal.record, rehearsal.record.root
        wave = tuple(task.node for task in rehearsal.wave)
        pending = {*wave, *scope.triggered, *scope.jumps}
        earliest = min(self._earliest[name] for name in pending)
        touched -= {name for name in touched if self._earliest[name] < earliest}
        touched |= pending
        self._left -= 5 * len(touched) / _ROWS_A_VISIT
        states = frozenset(self._summary(name, record.node_state(scope, name)) for name in touched)
        point = (wave, states, frozenset(scope.triggered), frozenset(scope.jumps), frozenset(scope.limited))
        is_new = point not in self._seen
        self._seen.add(point)
        return is_new

    def _summary(self, name: str, state: NodeState) -> tuple[str, int, frozenset[str]]:
        return name, state.visits, frozenset(state.fired if self._graph.specs[name].join == "all" else ())

    @cached_property
    def _routers(self) -> set[str]:
        """The routers worth exploring: those upstream of an `all` join, or of a node whose key another node sets."""
        if not self._shortest:
            return set()
        edges_into = Counter(edge.target for edge in self._graph.edges)
        writers = Counter(key for keys in self._stage.keys.values() for key in keys)
        at_risk = [spec.name for spec in self._graph.nodes if spec.join == "all" and edges_into[spec.name] > 1]
        at_risk += [name for name, keys in self._stage.keys.items() if any(writers[key] > 1 for key in keys)]
        return reach(wiring_of(self._graph).paths_into, at_risk).intersection(self._shortest)

    @cached_property
    def _earliest(self) -> dict[str, int]:
        """For each node, the lowest breadth-first index that it can reach. This never falls along a path."""
        wiring = wiring_of(self._graph)
        earliest: dict[str, int] = {}
        for place, node in enumerate(breadth_first(wiring.paths, [START])):
            if node not in earliest:
                upstream = reach(wiring.paths_into, [node], through=lambda each: each not in earliest)
                earliest.update(dict.fromkeys([node, *upstream], place))
        return earliest
