"""Finds the runs that a deploy has blocked or would block, and moves runs to the current version on request."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from wavegraph.client.cluster import ClusterStore
from wavegraph.exceptions import DamagedRecord, ResultTimeout, RunConflict, UnknownRun
from wavegraph.model.rows import ENDED
from wavegraph.model.topology import Topology
from wavegraph.store.migrations import Verdict
from wavegraph.store.runs import RunSummary

_POLL_SECONDS = 0.05


def orphan_verdicts(cluster: ClusterStore, uids: Sequence[str], *, unpin: bool = False) -> dict[str, Verdict]:
    """Judge whether each orphaned run can move. A run is orphaned if only other versions of its graph have workers."""
    served = _served(cluster) if uids else {}
    found = {}
    for uid, (graph, version, *_) in cluster.migrations.positions(uids).items():
        if graph in served and version not in served[graph]:
            with suppress(UnknownRun, DamagedRecord):  # `explain` reports these separately.
                found[uid] = cluster.migrations.judge(uid, cluster.catalog.current(graph), unpin=unpin)[0]
    return found


def with_blocked(cluster: ClusterStore, summaries: Sequence[RunSummary]) -> list[RunSummary]:
    """Copies of the summaries, with `blocked` filled in."""
    live = [each.id for each in summaries if each.status not in ENDED]
    found = orphan_verdicts(cluster, cluster.runs.uids(live))
    blocks = {
        each.run_id: f"version {each.from_version} has no worker, and the run cannot move to {each.to_version}: "
        + "; ".join(each.obstacles)
        for each in found.values()
        if each.obstacles
    }
    return [replace(each, blocked=blocks.get(each.id)) for each in summaries]


def dry_run(
    cluster: ClusterStore, topologies: Sequence[Topology], *, is_whole: bool = True, unpin: bool = False
) -> list[Verdict]:
    """A verdict on each live run that would have to move if these graphs were deployed. It changes nothing.

    `is_whole` says that the new workers will serve nothing else, so a graph that is missing has been dropped.
    """
    verdicts = [
        verdict for each in topologies for _, verdict in _judge_all(cluster, each, unpin, _staying(cluster, each))
    ]
    for graph in _dropped(cluster, {each.name for each in topologies}) if is_whole else ():
        for version, uid in _live(cluster, graph):
            with suppress(UnknownRun):
                problem = f"its workers serve {graph!r} today, and the new code has no such graph"
                verdicts.append(Verdict(cluster.runs.summary(uid).id, graph, version, "", [problem], []))
    return verdicts


def migrate(
    cluster: ClusterStore, graph: str | None, run_ids: Collection[str], *, unpin: bool, timeout: float
) -> list[Verdict]:
    """Move these runs, or else all live runs of the graph or of every graph, to the current version.

    Returns once coordinators have acted. A run whose verdict has no obstacles has moved.
    """
    judged = dict(_judge_named(cluster, run_ids, unpin))
    for name in () if run_ids else [graph] if graph else cluster.catalog.names():
        current = cluster.catalog.current(name)
        judged.update(_judge_all(cluster, current, unpin, _up_to_date(cluster, current)))
    sent = {uid: cluster.migrations.request(uid, each) for uid, each in judged.items() if not each.obstacles}
    _wait_until_handled(cluster, {uid: number for uid, number in sent.items() if number}, timeout)
    positions = cluster.migrations.positions(sent)
    for uid in sent:
        now = positions.get(uid)
        if now and now.version == judged[uid].to_version:
            continue
        if now and now.is_live:
            judged[uid] = replace(judged[uid], obstacles=["it moved on before a coordinator took the request in"])
        else:
            del judged[uid]
    return list(judged.values())


def _served(cluster: ClusterStore) -> dict[str, set[str]]:
    """The versions that live workers serve, by graph."""
    served: dict[str, set[str]] = {}
    for member in cluster.members.alive():
        for graph in member.graphs:
            served.setdefault(graph, set()).update(member.versions(graph))
    return served


def _staying(cluster: ClusterStore, deployed: Topology) -> set[str]:
    """The versions that a worker of this release would serve if it had that graph."""
    return {deployed.version, *cluster.catalog.equivalents([deployed]).get(deployed.name, ())}


def _up_to_date(cluster: ClusterStore, current: Topology) -> set[str]:
    """The current version, and those that its workers serve as well. The first release's workers serve no others."""
    workers = [each for each in cluster.members.alive() if each.graphs.get(current.name) == current.version]
    return {current.version}.union(*(worker.versions(current.name) for worker in workers))


def _live(cluster: ClusterStore, graph: str, skipped: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    for version in cluster.catalog.versions(graph):
        if version not in skipped:
            yield from ((version, uid) for uid in cluster.retention.unfinished(version))


def _judge_all(
    cluster: ClusterStore, target: Topology, unpin: bool, skipped: set[str]
) -> Iterator[tuple[str, Verdict]]:
    for version, uid in _live(cluster, target.name, skipped):
        with suppress(UnknownRun):
            try:
                yield uid, cluster.migrations.judge(uid, target, unpin=unpin)[0]
            except DamagedRecord as error:
                yield uid, Verdict(cluster.runs.summary(uid).id, target.name, version, target.version, [str(error)], [])


def _judge_named(cluster: ClusterStore, run_ids: Collection[str], unpin: bool) -> Iterator[tuple[str, Verdict]]:
    for uid in map(cluster.runs.uid, run_ids):
        run = cluster.runs.summary(uid)
        if run.status in ENDED:
            raise RunConflict(f"run {run.id!r} has ended, as {run.status}. A retry takes it to the current version.")
        current = cluster.catalog.current(run.graph)
        verdict, _ = cluster.migrations.judge(uid, current, unpin=unpin)
        if verdict.from_version not in _up_to_date(cluster, current):
            yield uid, verdict


def _dropped(cluster: ClusterStore, names: set[str]) -> list[str]:
    """The graphs outside `names` that lose all their workers when the workers of `names` are replaced."""
    fleets = [set(member.graphs) for member in cluster.members.alive()]
    replaced = {graph for graphs in fleets if graphs & names for graph in graphs}
    staying = {graph for graphs in fleets if not graphs & names for graph in graphs}
    return sorted(replaced - staying - names)


def _wait_until_handled(cluster: ClusterStore, numbers: dict[str, int], timeout: float) -> None:
    """Wait for coordinators to handle the requests. This polls, because a rejected one publishes no notification."""
    deadline = time.monotonic() + timeout
    while numbers:
        positions = cluster.migrations.positions(numbers).items()
        numbers = {uid: numbers[uid] for uid, now in positions if now.is_live and now.consumed < numbers[uid]}
        if numbers and time.monotonic() >= deadline:
            raise ResultTimeout(
                f"after {timeout:g} s no coordinator has taken in {len(numbers):,} of the requests. They are recorded, "
                "and the runs move as soon as one does."
            )
        time.sleep(_POLL_SECONDS if numbers else 0)
