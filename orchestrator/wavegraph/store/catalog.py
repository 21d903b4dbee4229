"""The graphs that workers have published."""

from __future__ import annotations

from functools import lru_cache

from wavegraph.exceptions import DamagedRecord, UnknownGraph
from wavegraph.model.formats import format_for
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import TOPOLOGY, Topology
from wavegraph.store.database import Database


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.topology = lru_cache(maxsize=256)(self._topology)  # a version's content never changes

    def publish(self, topology: Topology) -> None:
        stamped = f"{format_for(topology.features)} {TOPOLOGY.dump(topology)}"
        self._database.script("publish", graph=topology.name, version=topology.version, topology=stamped)

    def names(self) -> list[str]:
        return sorted(self._database.command("SMEMBERS", self._database.keys.graphs()))

    def versions(self, name: str) -> list[str]:
        """Newest first."""
        return list(self._database.command("ZRANGE", self._database.keys.versions(name), 0, -1, "REV"))

    def current(self, name: str) -> Topology:
        """The version that a new run gets."""
        if version := self._database.script("current", graph=name):
            return self.topology(version)
        known = self.names()
        hint = did_you_mean(name, known) or (
            f" There are {listing(known)}." if known else " Start one with `wavegraph worker MODULE`."
        )
        raise UnknownGraph(f"no worker has published a graph named {name!r}.{hint}")

    def _topology(self, version: str) -> Topology:
        stored = self._database.command("HGET", self._database.keys.topologies(), version)
        if stored is None:
            raise DamagedRecord(f"version {version} of the run's graph is missing from Redis")
        topology = TOPOLOGY.load_stamped(stored)
        vars(topology)["version"] = version  # Its publisher may have hashed it in another way.
        return topology
