"""Refuses a request that no live process could carry out, because all are of a release without its feature.

One newer process of each role is enough, since the older ones leave such work to it. With none alive, a request is
accepted and waits, as any other does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import RunConflict, WavegraphError
from wavegraph.model import formats
from wavegraph.model.rows import RunRow
from wavegraph.store.members import Member

_NAMES = {
    formats.WAITS: "signals",
    formats.SERIES: "series and start_at",
    formats.SCHEDULES: "schedules",
    formats.CORRECTIONS: "corrections",
    formats.PAUSES: "pauses",
    formats.BULK: "bulk actions",
}
"""Each feature as users know it."""


def require(
    cluster: ClusterStore,
    feature: str,
    refusal: str,
    needs_worker: Callable[[Member], bool] | None = None,
    error: type[WavegraphError] = RunConflict,
) -> None:
    """`refusal` says what cannot be done. `needs_worker` picks the workers that would have a part in it."""
    if problem := lack_of(feature, cluster.members.alive(), needs_worker):
        raise error(f"{refusal} yet: {problem}. Nothing was stored. Upgrade them, and try again.")


def require_for_run(cluster: ClusterStore, run: RunRow) -> None:
    """Check the features that a new run needs for the way in which it is started. Any other run costs no round trip."""
    for feature in (formats.SCHEDULES, formats.SERIES):
        if feature in run.features:
            require(cluster, feature, f"this run of {run.graph!r} cannot start", serving(run.graph))


def serving(graph: str, version: str | None = None) -> Callable[[Member], bool]:
    return lambda member: graph in member.graphs and version in (None, *member.versions(graph))


def lack_of(feature: str, alive: Sequence[Member], needs_worker: Callable[[Member], bool] | None = None) -> str | None:
    """Says which role has only processes without the feature, if one does."""
    coordinators = [member for member in alive if member.role == "coordinator"]
    for members in (coordinators, [*filter(needs_worker, alive)] if needs_worker else []):
        if members and not any(feature in member.features for member in members):
            return f"every live {members[0].role} that handles it is of a release without {_NAMES[feature]}"
    return None
