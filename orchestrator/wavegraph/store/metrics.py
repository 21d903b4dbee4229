"""Counts and durations, kept in Redis by the scripts that cause them, so that each is counted once whoever commits.

A version has one hash, which goes when the version is retired. A field is "measure part subject": `node 0.5 draft`
counts the runs of the node `draft` in the bucket that ends at 0.5 s, and `node sum draft` their microseconds.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, product
from typing import get_args

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.events import GraphStreamEvent, NodeEndEvent, NodeErrorEvent, SuperstepEndEvent, UndoProgressEvent
from wavegraph.model.rows import Status
from wavegraph.model.text import full_name
from wavegraph.model.topology import ON_END
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database

BUCKETS = ("0.01", "0.025", "0.05", "0.1", "0.25", "0.5", "1", "2.5", "5", "10", "30", "60", "300", "1800", "+Inf")
_BOUNDS_IN_MS = [float(bound) * 1000 for bound in BUCKETS]


def increments(events: Iterable[GraphStreamEvent], untimed: Collection[str] = ()) -> list[list[str]]:
    """What one step's events add to the counters, as `lua/commit.lua` takes it.

    The `untimed` nodes and their waves are left out of the histograms, where a sleep would read as slowness.
    """
    found: Counter[tuple[str, str]] = Counter()

    def observe(measure: str, subject: str, ms: float) -> None:
        found[f"{measure} {BUCKETS[bisect_left(_BOUNDS_IN_MS, ms)]}", subject] += 1
        found[f"{measure} sum", subject] += max(round(ms * 1000), 0)

    for event in events:
        if isinstance(event, NodeEndEvent):
            if not event.cached and (name := full_name(event.scope, event.node)) not in untimed:
                observe("node", name, event.ms)
        elif isinstance(event, NodeErrorEvent):
            found["errors total", ""] += 1
            if event.node == ON_END and event.retry_in is None:
                found["on_end_failures total", ""] += 1
        elif isinstance(event, UndoProgressEvent) and event.status != "undoing":
            found[f"undoing {event.status}", ""] += 1
        elif isinstance(event, SuperstepEndEvent) and not (event.scope or {*event.nodes} & {*untimed}):
            observe("wave", "", event.ms)  # A subgraph's waves lie within its parent's.
    return [[field, subject, str(amount)] for (field, subject), amount in found.items()]


@dataclass(frozen=True)
class Tally:
    """The counters and histograms of one version."""

    graph: str
    version: str
    fields: dict[str, str]

    def total(self, measure: str, subject: str = "") -> int:
        return self._number(measure, "total", subject)

    def undoings(self, status: str) -> int:
        return self._number("undoing", status, "")

    def cache_lookups(self, result: str, node: str) -> int:
        """`result` is "hits" or "misses"."""
        return self._number("cache", result, node)

    def subjects(self, measure: str) -> list[str]:
        start = f"{measure} sum "
        return sorted(field.removeprefix(start) for field in self.fields if field.startswith(start))

    def histogram(self, measure: str, subject: str = "") -> tuple[list[tuple[str, int]], float]:
        """How many took at most each bound, and the seconds that all of them took."""
        counts = accumulate(self._number(measure, bound, subject) for bound in BUCKETS)
        return list(zip(BUCKETS, counts, strict=True)), self._number(measure, "sum", subject) / 1e6

    def _number(self, *words: str) -> int:
        return int(self.fields.get(" ".join(words), 0))


class Metrics:
    """Reads the metrics. No read here grows with the number of runs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._catalog = Catalog(database)

    def tallies(self) -> Iterator[Tally]:
        database, graphs = self._database, self._catalog.names()
        lists = database.pipeline(("ZRANGE", database.keys.versions(graph), 0, -1) for graph in graphs)
        versions = [(graph, version) for graph, found in zip(graphs, lists, strict=True) for version in found]
        for graph, version in versions:
            with suppress(DamagedRecord):  # One damaged hash must not hide the other versions.
                yield Tally(graph, version, database.command("HGETALL", database.keys.metrics(version)))

    def runs(self) -> dict[tuple[str, str], int]:
        """The number of runs, by graph and status."""
        database, kinds = self._database, list(product(self._catalog.names(), get_args(Status)))
        indexes = [database.keys.index(status, graph) for graph, status in kinds]
        return dict(zip(kinds, database.script("count", indexes=indexes), strict=True))
