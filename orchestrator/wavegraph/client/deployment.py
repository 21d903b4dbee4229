"""What `doctor` says of how a cluster is deployed: what production needs, and whether its processes' settings agree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from wavegraph.client.cluster import ClusterStore
from wavegraph.model.text import listing
from wavegraph.settings import ALIKE_EVERYWHERE, ALIKE_ON_COORDINATORS, published, variable
from wavegraph.store.health import Check, check_maxmemory
from wavegraph.store.members import Member


def checks(cluster: ClusterStore) -> Iterator[Check]:
    """None is ever a problem, since runs go on without what these ask for."""
    alive = cluster.members.alive()
    coordinators = [member for member in alive if member.role == "coordinator"]
    if any("development" not in (member.settings or {}) for member in coordinators):
        yield _redundancy(coordinators)
        yield check_maxmemory(cluster.database)
    if any(member.settings is not None for member in alive):
        agreed = Check("settings", "ok", "The live coordinators and workers agree.")
        yield from list(_disagreements(cluster, alive, coordinators)) or [agreed]


def _redundancy(coordinators: list[Member]) -> Check:
    if len(coordinators) == 1:
        text = "Only one coordinator is alive, so runs stand still whenever it is away."
        return Check("redundancy", "warning", text, "Start a second on another host: `wavegraph coordinator`.")
    return Check("redundancy", "ok", "If a coordinator stops, another goes on.")


def _disagreements(cluster: ClusterStore, alive: list[Member], coordinators: list[Member]) -> Iterator[Check]:
    for name in ALIKE_EVERYWHERE:
        # The check `replication` judges by this process's value, so it holds only if the others have that too.
        own = {"this process": published(cluster.settings)} if name == "wait_for_replicas" else {}
        yield from _disagreement(name, _settings_of(alive) | own, "process")
    for name in ALIKE_ON_COORDINATORS:
        yield from _disagreement(name, _settings_of(coordinators), "coordinator")


def _settings_of(members: list[Member]) -> dict[str, dict[str, str]]:
    return {member.id: member.settings for member in members if member.settings is not None}


def _disagreement(name: str, settings: Mapping[str, Mapping[str, str]], kind: str) -> Iterator[Check]:
    holders = defaultdict(list)
    for process, values in settings.items():
        holders[values.get(name, "at its default")].append(process)
    if len(holders) > 1:
        text = "; ".join(f"{value} in {listing(processes)}" for value, processes in sorted(holders.items()))
        yield Check("settings", "warning", f"{variable(name)} is {text}.", f"Give every {kind} the same value.")
