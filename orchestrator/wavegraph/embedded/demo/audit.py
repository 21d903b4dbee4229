"""Counts from a run's events how often each visit ran."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from wavegraph.model.events import GraphStreamEvent, NodeEndEvent, NodeStartEvent, NodeStreamEvent
from wavegraph.model.text import counted


@dataclass
class VisitCounts:
    """How often one node started and ended, by visit and item."""

    starts: Counter[tuple[int, int | None]] = field(default_factory=Counter)
    results: Counter[int] = field(default_factory=Counter)

    @property
    def is_once_each(self) -> bool:
        return {*self.starts.values(), *self.results.values()} == {1}

    def row(self) -> tuple[str, int, int]:
        items = sum(item is not None for _, item in self.starts)
        work = counted(len(self.starts) - items, "visit") + (f" + {counted(items, 'item')}" if items else "")
        return work, self.starts.total(), self.results.total()


def tally(events: Iterable[GraphStreamEvent]) -> dict[str, VisitCounts]:
    """Count by node. A map's items have no start events, so each item of the survey first emits a stream event."""
    tallies: dict[str, VisitCounts] = {}
    for event in events:
        match event:
            case NodeStartEvent(item=None) | NodeStreamEvent(item=int()):
                tallies.setdefault(event.node, VisitCounts()).starts[event.visit, event.item] += 1
            case NodeEndEvent(item=None):
                tallies.setdefault(event.node, VisitCounts()).results[event.visit] += 1
    return tallies
