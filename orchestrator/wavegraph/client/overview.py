"""How each graph's runs stand. No read here grows with the number of runs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from wavegraph.client.cluster import ClusterStore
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


def overview_of(cluster: ClusterStore) -> list[GraphOverview]:
    archive = cluster.database.archive
    counts = archive.totals(cluster.catalog.names()) if archive else Metrics(cluster.database).runs()
    live = [(graph, status) for (graph, status), runs in counts.items() if runs and status in ("running", "paused")]
    oldest = {(run.graph, run.status): run for run in cluster.runs.oldest(live)}
    return [
        GraphOverview(
            graph,
            {status: counts[graph, status] for status in get_args(Status)},
            oldest.get((graph, "running")),
            oldest.get((graph, "paused")),
        )
        for graph in dict.fromkeys(graph for graph, _ in counts)
    ]
