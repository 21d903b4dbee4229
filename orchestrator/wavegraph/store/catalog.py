"""The graphs that workers have published."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from wavegraph.exceptions import DamagedRecord, UnknownGraph
from wavegraph.model.formats import NewerFormat, format_for
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import TOPOLOGY, Topology
from wavegraph.store.database import Database
from wavegraph.values.versions import version_of


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._load = lru_cache(maxsize=256)(self._load_uncached)
        self._canonical = lru_cache(maxsize=4096)(self._canonical_uncached)

    def publish(self, topology: Topology) -> None:
        """Add a version, or update the parts of it that its hash leaves out, such as defaults and descriptions."""
        self._database.script(
            "publish",
            graph=topology.name,
            version=topology.version,
            topology=f"{format_for(topology.features)} {TOPOLOGY.dump(topology)}",
            equivalents=self.equivalents([topology]).get(topology.name, []),
        )

    def names(self) -> list[str]:
        return sorted(self._database.command("SMEMBERS", self._database.keys.graphs()))

    def versions(self, name: str) -> list[str]:
        """The graph's published versions, newest first."""
        return list(self._database.command("ZRANGE", self._database.keys.versions(name), 0, -1, "REV"))

    def topology(self, version: str) -> Topology:
        """A version's topology. It is cached, so the parts that the hash leaves out may be out of date."""
        return self._load(version, "")

    def current(self, name: str) -> Topology:
        """The topology that a new run gets, as it was last published."""
        if found := self._database.script("current", graph=name):
            return self._load(*found)
        known = self.names()
        hint = did_you_mean(name, known) or (
            f" There are {listing(known)}." if known else " Start one with `wavegraph worker MODULE`."
        )
        raise UnknownGraph(f"no worker has published a graph named {name!r}.{hint}")

    def canonical(self, version: str) -> str:
        """The version that this release gives to a published topology. One that it cannot read keeps its own."""
        try:
            return self._canonical(version)
        except DamagedRecord:  # not cached, because a missing topology may be published again
            return version

    def equivalents(self, topologies: Sequence[Topology]) -> dict[str, list[str]]:
        """For each of these graphs that has any, the other versions under which the same topology is published."""
        keys = self._database.keys
        published = self._database.pipeline(("ZRANGE", keys.versions(each.name), 0, -1) for each in topologies)
        found: dict[str, list[str]] = {}
        for topology, versions in zip(topologies, published, strict=True):
            for version in versions:
                if version != topology.version and self.canonical(version) == topology.version:
                    found.setdefault(topology.name, []).append(version)
        return found

    def _canonical_uncached(self, version: str) -> str:
        try:
            return version_of(self.topology(version))
        except NewerFormat:
            return version

    def _load_uncached(self, version: str, checksum: str) -> Topology:
        """Read a topology from Redis. `checksum` is only a part of the cache's key."""
        stored = self._database.command("HGET", self._database.keys.topologies(), version)
        if stored is None and self._database.archive:
            stored = self._database.archive.topology(version)
        if stored is None:
            raise DamagedRecord(f"version {version} of the run's graph is missing from Redis")
        return replace(TOPOLOGY.load_stamped(stored), version=version)
