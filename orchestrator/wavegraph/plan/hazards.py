"""What is likely to be a mistake in a graph, as rehearsals show it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, TypeAlias

from wavegraph.engine.core.paths import breadth_first, reach
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.rows import GRAPH
from wavegraph.model.text import listing
from wavegraph.model.topology import START, Topology
from wavegraph.plan.exploration import Trail
from wavegraph.plan.laps import early_joins
from wavegraph.plan.rehearsal import Label, Rehearsal

Kind: TypeAlias = Literal["stall", "stale", "collision", "unreachable", "limit", "reducer"]

_ROUTERS_NAMED = 4
_NEAR = 100  # nodes upstream of a fault among which to look for the routers that caused it


@dataclass(frozen=True)
class Hazard:
    kind: Kind
    nodes: list[str]
    message: str
    routes: dict[str, list[Label]] = field(default_factory=dict)
    """The labels that lead there, visit by visit. Other routers take the shortest way."""


class Hazards:
    """Collects the hazards of one graph. Each is kept once, with the first labels that led to it."""

    def __init__(self, graph: Topology, shortest: Mapping[str, str], prefix: str) -> None:
        """`prefix` is the path of a subgraph, which goes before its nodes' names."""
        self._graph = graph
        self._shortest = shortest
        self._prefix = prefix
        self._found: dict[tuple[str, ...], Hazard] = {}
        self._has_join = any(spec.join == "all" and len(wiring_of(graph).inputs[spec.name]) > 1 for spec in graph.nodes)
        reached = reach(wiring_of(graph).paths, [START])
        for name in graph.specs:
            if name not in reached:
                self._add("unreachable", [name], f"nothing leads from START to {name!r}, so it never runs")

    def __iter__(self) -> Iterator[Hazard]:
        return iter(self._found.values())

    def look_at(self, ended: Rehearsal, trail: Trail) -> None:
        scope, taken = ended.record.root, _Taken(self._graph, self._shortest, trail)
        if scope.collided:
            advice = "Give each its own key, or give the key a reducer."
            self._add("collision", scope.collided, f"{scope.errors[GRAPH]} in one wave. {advice}", taken)
        elif scope.status == "stalled" and not scope.handled:
            has_advice = any("join=" in stall for stall in scope.stalls)
            for name, stall in zip(scope.waiting, scope.stalls, strict=True):
                advice = "" if has_advice else ' If it should not wait, declare it with join="any".'
                self._add("stall", [name], stall + advice, taken)
        self._look_at_laps(ended, trail)

    def _look_at_laps(self, rehearsal: Rehearsal, trail: Trail) -> None:
        """Warn of joins that ran too early. The rehearsal need not have ended."""
        scope = rehearsal.record.root
        if not self._has_join or scope.collided or scope.failed or scope.handled:
            return
        waves = [wave.nodes for wave in rehearsal.record.waves_of(scope)]
        for join in early_joins(self._graph, waves[:-1] if rehearsal.wave else waves, trail):
            text = (
                f"{join.node!r} runs right after {listing(join.arrived)}, on the previous lap's output of "
                f"{listing(join.late)}, and again when this lap's arrives. "
                'To wait for every branch on each lap, declare it with join="settled".'
            )
            self._add("stale", [join.node], text, _Taken(self._graph, self._shortest, trail))

    def look_at_limits(self, shortest: Rehearsal) -> None:
        """Warn of limits that the shortest way hits. Other ways are ignored: any loop can be routed to its limit."""
        scope = shortest.record.root
        for name in scope.limited:
            self._add("limit", [name], f"even on the shortest way, {name!r} is cut off: {scope.errors[name]}")
        if GRAPH in scope.errors and not scope.collided:
            self._add("limit", [], f"even on the shortest way, the run is cut off: {scope.errors[GRAPH]}")
        if shortest.wave:
            self._add("limit", [], f"even the shortest way had not ended after {scope.waves:,} waves")

    def _add(self, kind: Kind, nodes: list[str], text: str, taken: _Taken | None = None) -> None:
        if (kind, *nodes) in self._found:
            return
        routes = {self._prefix + name: labels for name, labels in (taken.before(nodes) if taken else {}).items()}
        if routes:
            choices = (f"{name!r} chooses {', then '.join(map(_quoted, labels))}" for name, labels in routes.items())
            text = f"when {' and '.join(choices)}, {text}"
        if self._prefix:
            text = f"in {self._prefix[:-1]!r}: {text}"
        self._found[kind, *nodes] = Hazard(kind, [self._prefix + name for name in nodes], text, routes)


def _quoted(label: Label) -> str:
    return repr(label if isinstance(label, str) else list(label))


class _Taken:
    """The labels of one run."""

    def __init__(self, graph: Topology, shortest: Mapping[str, str], trail: Trail) -> None:
        self._graph = graph
        self._labels: dict[str, list[Label]] = {}
        for name, label in trail:
            self._labels.setdefault(name, []).append(label)
        self._place = {name: place for place, name in enumerate(self._labels)}
        self._detours = {name for name, label in trail if label != shortest[name]}

    def before(self, nodes: list[str]) -> dict[str, list[Label]]:
        """The labels of the routers nearest upstream of these nodes, and of each router that left the shortest way."""
        named = set(self._detours)
        for node in islice(breadth_first(wiring_of(self._graph).paths_into, nodes), _NEAR):
            if node in self._labels and len(named) < _ROUTERS_NAMED:
                named.add(node)
        return {name: self._labels[name] for name in sorted(named, key=self._place.__getitem__)}
