"""Which visit of a rehearsal led to which, and so its critical path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.topology import Topology
from wavegraph.plan.exploration import Trail
from wavegraph.plan.rehearsal import Label


@dataclass(eq=False)
class PlannedVisit:
    node: str
    wave: int
    triggered_by: list[PlannedVisit] = field(repr=False)
    routed_by: list[PlannedVisit] = field(repr=False)


def linked_visits(graph: Topology, waves: list[list[str]], trail: Trail) -> dict[str, list[PlannedVisit]]:
    """Each node's visits, linked to the visits whose edges and routes started them."""
    labels: dict[str, list[Label]] = defaultdict(list)
    for name, label in trail:
        labels[name].append(label)
    visits: dict[str, list[PlannedVisit]] = {}
    triggered: dict[str, list[PlannedVisit]] = defaultdict(list)
    routed: dict[str, list[PlannedVisit]] = defaultdict(list)
    for number, wave in enumerate(waves):
        for visit in [PlannedVisit(name, number, triggered.pop(name, []), routed.pop(name, [])) for name in wave]:
            own = visits.setdefault(visit.node, [])
            for target in wiring_of(graph).targets[visit.node]:
                triggered[target].append(visit)
            if (spec := graph.specs[visit.node]).routes:
                for target in spec.targets_of(labels[visit.node][len(own)]):
                    routed[target].append(visit)
            own.append(visit)
    return visits


def critical_path(
    graph: Topology, waves: list[list[str]], trail: Trail, seconds: Mapping[str, float]
) -> tuple[list[str], float]:
    """The slowest chain of visits that each lead to the next, and its time. No order of work can be quicker."""
    visits = [visit for own in linked_visits(graph, waves, trail).values() for visit in own]
    ends: dict[PlannedVisit | None, float] = {None: 0}
    awaited: dict[PlannedVisit, PlannedVisit | None] = {}
    latest: dict[str, list[PlannedVisit]] = {}
    for visit in sorted(visits, key=lambda each: each.wave):
        causes = [*visit.triggered_by, *visit.routed_by, *latest.get(visit.node, ())]
        awaited[visit], latest[visit.node] = max(causes, key=ends.__getitem__, default=None), [visit]
        ends[visit] = ends[awaited[visit]] + seconds.get(visit.node, 0)
    last = max(awaited, key=lambda each: (ends[each], each.wave), default=None)
    path, total = [], ends[last]
    while last:
        path.append(last.node)
        last = awaited[last]
    return path[::-1], total
