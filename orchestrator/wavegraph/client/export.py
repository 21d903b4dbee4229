"""A cluster's run as a checkpoint, for the in-process driver to go on with."""

from __future__ import annotations

from wavegraph import engine
from wavegraph.checkpoints import document
from wavegraph.client.cluster import Cluster
from wavegraph.exceptions import RunConflict


def checkpoint_of(cluster: Cluster, uid: str) -> str:
    """It includes what no coordinator has taken in yet, so that no finished node or accepted answer is missing."""
    record, inbox = cluster.runs.whole(uid)
    run, now = record.run, cluster.database.now()
    for fact in inbox:
        engine.step(cluster.catalog.topology(engine.version_for(run, fact)), record, [fact], now)
    if not run.scopes:
        raise RunConflict(f"run {run.id!r} failed before its first wave was planned, so there is nothing to export")
    run.deadline = run.due = None  # it would have passed before anyone had stepped through a node
    record.flush()
    return document.write(record)
