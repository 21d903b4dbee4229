"""The waves that a fork has from its source. It has none of their events, so the page draws them from their rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count, takewhile

from wavegraph.client.history import waves_of
from wavegraph.model.rows import ROOT, Wave
from wavegraph.model.topology import NodeSpec, Topology
from wavegraph.values.record import Record


@dataclass(frozen=True)
class InheritedWave:
    number: int
    nodes: list[str]
    failed: list[str]
    edges: list[tuple[str, str | bool | None]]
    """Those that were taken, each as its source and its label in the drawing."""


def inherited_waves(record: Record, graph: Topology) -> list[InheritedWave]:
    waves, found = waves_of(record, range(1, _count(record) + 1)), []
    for number, wave in enumerate(waves, 1):
        # A router that a retry mended ran between two waves, so only the next wave shows what it chose.
        following = waves[min(number, len(waves) - 1)]
        mended = wave.unrouted.keys() - {*waves[-1].failed, *waves[-1].handled, *wave.handled}
        raised = set(wave.raised)
        failed = (raised | wave.unrouted.keys()) - mended
        edges: list[tuple[str, str | bool | None]] = [(name, None) for name in wave.nodes if name not in raised]
        edges += [(name, True) for name in wave.handled if name in failed]
        for name in wave.nodes:
            if name in wave.labels:
                edges += [(name, label) for label in wave.labels[name]]
            elif name in graph.specs and name not in failed:
                edges += _route(graph.specs[name], following.nodes if name in mended else wave.jumps)
        if record.root.stands(number):
            found.append(InheritedWave(number, wave.nodes, sorted(failed), edges))
    return found


def _count(record: Record) -> int:
    """A fork of an earlier release has no lineage. Its inherited waves are those that are older than itself."""
    if record.lineage:
        return record.lineage[-1].wave

    def is_older(wave: Wave | None) -> bool:
        return wave is not None and wave.started < record.run.created

    return len(list(takewhile(is_older, (record.waves.peek(f"{ROOT}/{number}") for number in count(1)))))


def _route(spec: NodeSpec, chosen: Collection[str]) -> Iterator[tuple[str, str]]:
    """The route that leads to the most of the chosen nodes, unless several do. A wave stores no single label."""
    fitting = {label: len(targets) for label, targets in (spec.routes or {}).items() if {*targets} <= {*chosen}}
    best = [label for label, size in fitting.items() if size == max(fitting.values())]
    if len(best) == 1:
        yield spec.name, best[0]
