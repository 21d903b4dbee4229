"""Finds the joins that run on an input from the previous lap while this lap's is still on its way.

An `all` join waits for each input only once in a run. From the second lap of a loop on, the first input to arrive
starts it. That is intended if the loop redoes only that input. It is a fault if the same lap also started a longer
branch to another input.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.topology import Topology
from wavegraph.plan.exploration import Trail
from wavegraph.plan.visits import PlannedVisit, linked_visits


@dataclass(frozen=True)
class EarlyJoin:
    node: str
    arrived: list[str]
    """The inputs that started it."""
    late: list[str]
    """The inputs that were still on their way."""


def early_joins(graph: Topology, waves: list[list[str]], trail: Trail) -> Iterator[EarlyJoin]:
    """The first early visit of each join, in a run whose nodes all succeeded."""
    visits = linked_visits(graph, waves, trail)
    for name, own in visits.items():
        if graph.specs[name].join != "all":
            continue
        inputs = wiring_of(graph).inputs[name]
        earlier_laps: set[PlannedVisit] = set()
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


def _next_visit(visits: list[PlannedVisit], wave: int) -> list[PlannedVisit]:
    """The first visit in that wave or after it, as a list of one or none."""
    index = bisect_left(visits, wave, key=lambda visit: visit.wave)
    return visits[index : index + 1]


def _causes(visit: PlannedVisit, known: set[PlannedVisit]) -> set[PlannedVisit]:
    """The visits that led to this one. The search stops at those in `known`."""
    found: set[PlannedVisit] = set()
    frontier = [visit]
    while frontier:
        effect = frontier.pop()
        for cause in (*effect.triggered_by, *effect.routed_by):
            if cause not in found and cause not in known:
                found.add(cause)
                frontier.append(cause)
    return found
