"""The parts of the store that a client and its runs share."""

from __future__ import annotations

from wavegraph.endpoint import Endpoint
from wavegraph.model.settings import Settings
from wavegraph.store.bell import Bell
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.members import Members
from wavegraph.store.runs import Runs


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(Endpoint.of(settings))
        self.runs = Runs(self.database)
        self.catalog = Catalog(self.database)
        self.members = Members(self.database)
        self.bell = Bell(self.database)
