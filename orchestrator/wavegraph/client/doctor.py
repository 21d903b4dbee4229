"""Checks a cluster's health: Redis's settings, live processes, and a worker for every queue."""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.client import archive, blobs, deployment, keys, pauses
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.fleet import Fleet, fleet_of
from wavegraph.client.memory import with_largest_runs
from wavegraph.client.phrases import START_COORDINATOR, duration, start_worker
from wavegraph.model.formats import FEATURES
from wavegraph.model.text import counted, listing
from wavegraph.store.health import Check, check_redis, check_replication

_MANY_THREADS = 100


def examine(cluster: ClusterStore) -> list[Check]:
    checks = check_redis(cluster.database)
    if checks[0].verdict == "problem":  # The server is unusable, and may reject the commands of the other checks.
        return checks
    checks = [with_largest_runs(cluster.database, check) for check in checks]
    checks += check_replication(cluster.database)
    fleet = fleet_of(cluster)
    unserved = list(_unserved(cluster, fleet))
    served = Check("queues", "ok", "No queue lacks a worker.")
    checks += [_coordinators(fleet), _workers(fleet), *(unserved or [served]), *deployment.checks(cluster)]
    for topic in (pauses, archive, blobs, keys):
        checks += topic.checks(cluster)
    return [*checks, *_releases(cluster)]


def _releases(cluster: ClusterStore) -> Iterator[Check]:
    """Name the processes that an upgrade has yet to replace, if there are any. They do no harm."""
    if older := [member.id for member in cluster.members.alive() if not FEATURES.issubset(member.features)]:
        yield Check("releases", "ok", f"Still on an earlier release: {listing(older)}.")


def _coordinators(fleet: Fleet) -> Check:
    if not fleet.coordinators:
        return Check("coordinators", "problem", "No coordinator is alive, so no run moves on.", START_COORDINATOR)
    return Check("coordinators", "ok", f"{len(fleet.coordinators)} alive.")


def _workers(fleet: Fleet) -> Check:
    if not fleet.workers:
        return Check("workers", "problem", "No worker is alive, so no node runs.", start_worker())
    slots, busy = sum(each.slots for each in fleet.workers), sum(each.busy for each in fleet.workers)
    text = f"{len(fleet.workers)} alive, with {counted(slots, 'slot')}, {busy} busy."
    if wide := [each.id for each in fleet.workers if each.pool == "threads" and each.slots > _MANY_THREADS]:
        text += f" Each slot of {listing(wide)} is a thread. On --pool asyncio, async nodes need none."
    return Check("workers", "ok", text)


def _unserved(cluster: ClusterStore, fleet: Fleet) -> Iterator[Check]:
    """Report each queue that has no worker: a problem if it holds a task, else a warning if its version is served."""
    for queue in fleet.queues:
        if not queue.workers:
            text = (
                f"Nobody serves the queue {queue.name!r} of {queue.graph!r}, version {queue.version}, "
                f"which has held {counted(queue.depth, 'task')} for up to {duration(queue.oldest_wait or 0)}."
            )
            yield Check("queues", "problem", text, start_worker(queue.name, " that has this version"))
    seen = {(queue.version, queue.name) for queue in fleet.queues}
    for version in sorted({version for worker in fleet.workers for version in worker.graphs.values()}):
        topology = cluster.catalog.topology(version)
        for name in sorted(topology.queues):
            if (version, name) not in seen:
                text = f"Nobody serves the queue {name!r} of {topology.name!r}, version {version}. It is empty so far."
                yield Check("queues", "warning", text, start_worker(name))
