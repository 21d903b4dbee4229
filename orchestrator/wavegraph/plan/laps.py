"""Finds the joins that run on an input from the previous lap while this lap's is still on its way.

An `all` join waits for each input only once in a run. From the second lap of a loop on, the first input to arrive
starts it. That is intended if the loop redoes only that input. It is a fault if the same lap also started a longer
branch to another input.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.topology import Topology
from wavegraph.plan.exploration import Trail


@dataclass(frozen=True)
class EarlyJoin:
    node: str
    arrived: list[str]
    """The inputs that started it."""
    late: list[str]
    """The inputs that were still on their way."""


@dataclass(eq=False)
class _Visit:
    node: str
    wave: int
    triggered_by: list[_Visit] = field(repr=False)
    routed_by: list[_Visit] = field(repr=False)


def early_joins(graph: Topology, waves: list[list[str]], trail: Trail) -> Iterator[EarlyJoin]:
    """The first early visit of each join, in a run whose nodes all succeeded."""
    visits = _visits(graph, waves, trail)
    for name, own in visits.items():
        if graph.specs[name].join != "all":
            continue
        inputs = wiring_of(graph).inputs[name]
        earlier_laps: set[_Visit] = set()
        for previous, visit in pairwise(own):
            arrived = inputs.intersection(source.node for source in visit.triggered_by)
            if visit.routed_by or not arrived:
                continue
            coming = [each for source in inputs - arrived for each in _next_visit(visits.get(source, []), visit.wave)]
            if not coming:
                continue
            earlier_laps |= _causes(previous, earlier_laps)
            this_lap = _causes(visit, earlier_laps)
            causes = {each.node: _causes(each, earlier_laps) for each in coming}
            # A late input has a cause in common with the join's visit, and does not itself follow from that visit.
            if late := [node for node, found in causes.items() if visit not in found and found & this_lap]:
                yield EarlyJoin(name, graph.in_order(arrived), graph.in_order(late))
                break


def _visits(graph: Topology, waves: list[list[str]], trail: Trail) -> dict[str, list[_Visit]]:
    """Each node's visits, linked to the visits whose edges and routes started them."""
    labels: dict[str, list[str]] = defaultdict(list)
    for name, label in trail:
        labels[name].append(label)
    visits: dict[str, list[_Visit]] = {}
    triggered: dict[str, list[_Visit]] = defaultdict(list)
    routed: dict[str, list[_Visit]] = defaultdict(list)
    for number, wave in enumerate(waves):
        for visit in [_Visit(name, number, triggered.pop(name, []), routed.pop(name, [])) for name in wave]:
            own = visits.setdefault(visit.node, [])
            for target in wiring_of(graph).targets[visit.node]:
                triggered[target].append(visit)
            if routes := graph.specs[visit.node].routes:
                for target in routes[labels[visit.node][len(own)]]:
                    routed[target].append(visit)
            own.append(visit)
    return visits


def _next_visit(visits: list[_Visit], wave: int) -> list[_Visit]:
    """The first visit in that wave or after it, as a list of one or none."""
    index = bisect_left(visits, wave, key=lambda visit: visit.wave)
    return visits[index : index + 1]


def _causes(visit: _Visit, known: set[_Visit]) -> set[_Visit]:
    """The visits that led to this one. The search stops at those in `known`."""
    found: set[_Visit] = set()
    frontier = [visit]
    while frontier:
        effect = frontier.pop()
        for cause in (*effect.triggered_by, *effect.routed_by):
            if cause not in found and cause not in known:
                found.add(cause)
                frontier.append(cause)
    return found
