"""The graphs that workers have published."""

from __future__ import annotations

from functools import lru_cache

from wavegraph.exceptions import DamagedRecord, UnknownGraph
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import TOPOLOGY, Topology
from wavegraph.store.database import Database, unwrap


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.topology = lru_cache(maxsize=256)(self._topology)  # a version's content never changes

    def publish(self, topology: Topology) -> None:
        self._database.script("publish", topology.name, topology.version, TOPOLOGY.dump(topology))

    def names(self) -> list[str]:
        return sorted(self._database.command("SMEMBERS", self._database.key("graphs")))

    def versions(self, name: str) -> list[str]:
        """Newest first."""
        return list(self._database.command("ZRANGE", self._database.key("versions", name), 0, -1, "REV"))

    def current(self, name: str) -> Topology:
        """The version that a new run gets."""
        if version := self._database.script("current", name):
            return self.topology(version)
        known = self.names()
        hint = did_you_mean(name, known) or (
            f" There are {listing(known)}." if known else " Start one with `wavegraph worker MODULE`."
        )
        raise UnknownGraph(f"no worker has published a graph named {name!r}.{hint}")

    def _topology(self, version: str) -> Topology:
        stored = self._database.command("HGET", self._database.key("topologies"), version)
        if stored is None:
            raise DamagedRecord(f"version {version} of the run's graph is missing from Redis")
        topology = unwrap(stored, TOPOLOGY, "a published graph")
        vars(topology)["version"] = version  # as its publisher hashed it, which may have known more options
        return topology
