"""How each graph's runs stand. No read here grows with the number of runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import ArchiveUnavailable
from wavegraph.model.rows import Status
from wavegraph.store.metrics import Metrics
from wavegraph.store.runs import RunSummary


@dataclass(frozen=True)
class GraphOverview:
    graph: str
    counts: dict[Status, int]
    oldest_running: RunSummary | None
    oldest_paused: RunSummary | None
    """Of the runs that wait for an answer or a signal, the one that was submitted first."""
    lacks_archived: bool = False
    """The archive has not answered, so `counts` has only the runs in Redis."""


def overview_of(cluster: ClusterStore) -> list[GraphOverview]:
    archive, lacks_archived = cluster.database.archive, False
    try:
        counts = archive.totals(cluster.catalog.names()) if archive else Metrics(cluster.database).runs()
    except ArchiveUnavailable:
        counts, lacks_archived = Metrics(cluster.database).runs(), True
    live = [(graph, status) for (graph, status), runs in counts.items() if runs and status in ("running", "paused")]
    oldest = {(run.graph, run.status): run for run in cluster.runs.oldest(live)}
    return [
        GraphOverview(
            graph,
            {status: counts[graph, status] for status in get_args(Status)},
            oldest.get((graph, "running")),
            oldest.get((graph, "paused")),
            lacks_archived,
        )
        for graph in dict.fromkeys(graph for graph, _ in counts)
    ]
