"""The parts of the store that a client and its runs share."""

from __future__ import annotations

from wavegraph.endpoint import Endpoint
from wavegraph.model.settings import Settings
from wavegraph.store.bell import Bell
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.limits import Limits
from wavegraph.store.members import Members
from wavegraph.store.migrations import Migrations
from wavegraph.store.questions import Questions
from wavegraph.store.queues import Queues
from wavegraph.store.retention import Retention
from wavegraph.store.runs import Runs

MAP_WINDOW = 1_000
"""How many items of one map are in flight when it sets no `concurrency`."""


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(Endpoint.of(settings))
        self.runs = Runs(self.database)
        self.catalog = Catalog(self.database)
        self.members = Members(self.database)
        self.queues = Queues(self.database)
        self.questions = Questions(self.database)
        self.limits = Limits(self.database)
        self.retention = Retention(self.database)
        self.migrations = Migrations(self.database)
        self.bell = Bell(self.database)
