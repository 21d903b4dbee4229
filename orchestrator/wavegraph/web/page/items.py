"""The values of a map's failed items. Their events have only an index, so each is looked up in the mapped list."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from typing import Any

from wavegraph.client.cluster import ClusterStore
from wavegraph.model.events import NodeErrorEvent
from wavegraph.model.rows import ROOT, Wave, work_key
from wavegraph.model.state import Ref, is_handle
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record


def item_values(cluster: ClusterStore, uid: str, seqs: list[int]) -> dict[int, Any]:
    """The value of the item that each of these events is about, by `seq`. One that is not kept is left out."""
    record, found = cluster.runs.glance(uid).record, {}
    graph, read = cluster.catalog.topology(record.run.version), cache(record.value)
    for event in (event for seq in seqs for event in cluster.runs.events(uid, seq - 1, 1).events):
        if not isinstance(event, NodeErrorEvent) or event.item is None:
            continue
        source = _of_kept_map(record, event) or _of_finished_map(record, graph, event)
        if source and not is_handle(source) and isinstance(values := read(source), list) and event.item < len(values):
            found[event.seq] = values[event.item]
    return found


def _of_kept_map(record: Record, event: NodeErrorEvent) -> Ref | None:
    """A map keeps its row, at any depth, while it runs and for as long as it may be retried."""
    scope, indexes = ROOT, iter(event.item_path)
    for name in event.scope:
        work = record.work.peek(work_key(scope, name))
        if work and work.items:
            work = record.work.peek(work_key(scope, name, next(indexes, None)))
        if not work or work.child is None:
            return None
        scope = work.child
    work = record.work.peek(work_key(scope, event.node))
    return work.items.source if work and work.items and work.visit == event.visit else None


def _of_finished_map(record: Record, graph: Topology, event: NodeErrorEvent) -> Ref | None:
    """A map that tolerated its failures has no row any more. Only the run's own graph keeps its past states."""
    spec = graph.specs.get(event.node)
    if event.scope or not spec or not spec.map:
        return None

    def wave(number: int) -> Wave:
        return record.waves[f"{ROOT}/{number}"]

    numbers, over = range(1, record.root.waves + 1), spec.map.over
    number = bisect_right(numbers, event.time.timestamp(), key=lambda number: wave(number).started)
    number -= number > 1 and event.node not in wave(number).nodes  # The last item's end also opens the next wave.
    if not number or not (after := wave(number).state):
        return None
    if not any(over in keys for keys in wave(number).wrote.values()):
        return record.refs(after).get(over)
    if patched := record.fork_patch(number - 1).get(over):
        return patched
    before = wave(number - 1).state if number > 1 else None
    return (record.refs(before) if before else record.patches[f"{ROOT}/0"]).get(over)
