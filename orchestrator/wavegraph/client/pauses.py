"""Pausing a graph, and what `doctor` and `explain` say of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wavegraph.client import releases
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.phrases import command, duration
from wavegraph.exceptions import RunConflict
from wavegraph.model.formats import PAUSES
from wavegraph.model.requests import Requester
from wavegraph.model.text import counted, listing
from wavegraph.store.health import Check
from wavegraph.store.members import Member
from wavegraph.store.pauses import PausedGraph


def pause_graph(cluster: ClusterStore, graph: str, requester: Requester) -> PausedGraph:
    if problem := _too_old(cluster.members.alive(), graph):
        raise RunConflict(f"cannot pause {graph!r}: {problem}. Nothing was changed. Upgrade or stop them first.")
    return cluster.pauses.pause(graph, requester)


def checks(cluster: ClusterStore) -> Iterator[Check]:
    """A warning for each paused graph, so that none is forgotten."""
    for pause in cluster.pauses.all():
        text = f"{described(pause, cluster.database.now())} Its backlog has {counted(pause.backlog, 'task')}."
        yield Check("pauses", "warning", text, how_to_resume(pause))
        if problem := _too_old(cluster.members.alive(), pause.graph):
            yield Check("pauses", "problem", f"{pause.graph!r} is paused, but {problem}.", "Upgrade or stop them.")


def described(pause: PausedGraph, now: float) -> str:
    text = f"The graph {pause.graph!r} was paused {duration(now - pause.since.timestamp())} ago{pause.phrase}"
    return text if text.endswith((".", "!", "?")) else f"{text}."


def how_to_resume(pause: PausedGraph) -> str:
    return f"To go on: {command('resume', pause.graph)}."


def _too_old(alive: Sequence[Member], graph: str) -> str | None:
    """Why these processes cannot keep to a pause of the graph, if they cannot."""
    if older := [member.id for member in alive if graph in member.graphs and PAUSES not in member.features]:
        return f"workers of a release without pauses would go on starting its nodes ({listing(older)})"
    problem = releases.lack_of(PAUSES, alive)
    return problem and f"{problem}, and none would send the backlog after a resume"
