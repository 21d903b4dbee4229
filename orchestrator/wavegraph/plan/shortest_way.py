"""The label that each router takes when nobody chooses: the one after which the fewest waves are left."""

from __future__ import annotations

from collections import defaultdict, deque

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.topology import Topology


def shortest_labels(graph: Topology) -> dict[str, str]:
    """Choose each router's label by working back from the end of the graph.

    A node is finished when the targets of its edges are, and the targets of any one label. If labels tie, or none leads
    to the end, the first declared is chosen.
    """
    routers = {spec.name: spec.routes for spec in graph.nodes if spec.routes}
    if not routers:
        return {}
    needs: dict[tuple[str, str | None], int] = {}
    needed_by: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
    for name in graph.specs:
        ways: dict[str | None, list[str]] = {None: wiring_of(graph).targets[name]}
        ways.update((label, list(targets)) for label, targets in routers.get(name, {}).items())
        for label, targets in ways.items():
            needs[name, label] = len(targets)
            for target in targets:
                needed_by[target].append((name, label))

    label_waves: dict[tuple[str, str | None], int] = {}
    routed: set[str] = set()
    ended: set[str] = set()
    met = deque((way, 0) for way, missing in needs.items() if not missing)
    while met:
        (name, label), waves = met.popleft()
        label_waves[name, label] = waves
        if label is not None:
            routed.add(name)
        if name not in ended and (name, None) in label_waves and (name in routed or name not in routers):
            ended.add(name)
            for way in needed_by[name]:
                needs[way] -= 1
                if not needs[way]:
                    met.append((way, waves + 1))
    never = len(graph.nodes) + 1
    return {
        name: min(routes, key=lambda label: label_waves.get((name, label), never)) for name, routes in routers.items()
    }
