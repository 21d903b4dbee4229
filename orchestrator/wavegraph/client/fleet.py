"""Describes a cluster's published graphs, live processes and queues."""

from __future__ import annotations

import socket
from collections.abc import Collection
from dataclasses import dataclass, replace

from wavegraph.client.cluster import ClusterStore
from wavegraph.model.routing import parts_of
from wavegraph.model.state import Schema
from wavegraph.model.topology import Topology
from wavegraph.store.queues import Backlog


@dataclass(frozen=True)
class GraphInfo:
    name: str
    version: str
    versions: list[str]
    """All that were published, newest first."""
    input_schema: Schema | None
    nodes: list[str]
    """As they were declared."""


@dataclass(frozen=True)
class WorkerInfo:
    id: str
    graphs: dict[str, str]
    """Name to version. A worker that is draining has none."""
    queues: list[str]
    pool: str
    slots: int
    busy: int


@dataclass(frozen=True)
class QueueInfo:
    """One queue of one version of a graph."""

    graph: str
    version: str
    name: str
    depth: int
    oldest_wait: float | None
    """In seconds. `None` when it is empty."""
    workers: int


@dataclass(frozen=True)
class Fleet:
    coordinators: list[str]
    workers: list[WorkerInfo]
    queues: list[QueueInfo]
    """Those that a worker serves or a task waits in."""


def graph_info(cluster: ClusterStore, topology: Topology) -> GraphInfo:
    versions = cluster.catalog.versions(topology.name)
    return GraphInfo(topology.name, topology.version, versions, topology.schema, list(topology.specs))


def local_processes(cluster: ClusterStore) -> dict[int, str]:
    """The role of each live coordinator and worker on this host, by process id."""
    members = ((member.id.rsplit("-", 2), member.role) for member in cluster.members.alive())
    return {int(parts[1]): role for parts, role in members if parts[0] == socket.gethostname()}


def fleet_within(fleet: Fleet, graphs: Collection[str] | None) -> Fleet:
    """Only the workers and queues of these graphs. `None` means all."""
    if graphs is None:
        return fleet
    workers = []
    for worker in fleet.workers:
        if served := {name: version for name, version in worker.graphs.items() if name in graphs}:
            queues = {queue.name for queue in fleet.queues if queue.graph in served}
            workers.append(replace(worker, graphs=served, queues=[name for name in worker.queues if name in queues]))
    return Fleet(fleet.coordinators, workers, [queue for queue in fleet.queues if queue.graph in graphs])


def fleet_of(cluster: ClusterStore) -> Fleet:
    alive, backlogs, now = cluster.members.alive(), cluster.queues.backlogs(), cluster.database.now()
    members = [member for member in alive if member.role == "worker"]
    workers = [
        WorkerInfo(
            id=member.id,
            graphs=member.graphs,
            queues=sorted({parts_of(queue)[1] for queue in member.queues}),
            pool=member.pool,
            slots=member.slots,
            busy=busy,
        )
        for member, busy in zip(members, cluster.queues.lease_counts([member.id for member in members]), strict=True)
    ]
    # The empty queues of a version that is served only as an equivalent are left out.
    own_versions = {version for member in members for version in member.graphs.values()}
    served = {queue for member in members for queue in member.queues if parts_of(queue)[0] in own_versions}
    queues = []
    for queue in sorted({*backlogs, *served}):
        (version, name), backlog = parts_of(queue), backlogs.get(queue, Backlog())
        wait = None if backlog.since is None else round(max(now - backlog.since, 0), 3)
        servers = sum(queue in member.queues for member in members)
        queues.append(QueueInfo(cluster.catalog.topology(version).name, version, name, backlog.depth, wait, servers))
    return Fleet([member.id for member in alive if member.role == "coordinator"], workers, queues)
