"""The parts of the store that a client uses, on one pool of connections."""

from __future__ import annotations

from wavegraph.blobs.access import Blobs
from wavegraph.model.rows import RunRow
from wavegraph.settings import Settings
from wavegraph.store.archived import ArchivedRuns
from wavegraph.store.audit import AuditLog
from wavegraph.store.blobs import BlobIndex
from wavegraph.store.bulk import BulkActions
from wavegraph.store.cache import CacheStore
from wavegraph.store.carried import Carried
from wavegraph.store.catalog import Catalog
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Endpoint
from wavegraph.store.finding import Finder
from wavegraph.store.limits import Limits
from wavegraph.store.members import Members
from wavegraph.store.migrations import Migrations
from wavegraph.store.notifier import Notifier
from wavegraph.store.pauses import Pauses
from wavegraph.store.questions import Questions
from wavegraph.store.queues import Queues
from wavegraph.store.read_through import reading_through
from wavegraph.store.retention import Retention
from wavegraph.store.runs import Runs
from wavegraph.store.schedules import Schedules
from wavegraph.store.series import SeriesIndex
from wavegraph.store.signals import Signals
from wavegraph.values.submission import check_id


class ClusterStore:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        direct = Database(Endpoint.of(settings), is_client=True)
        self.database = reading_through(direct, ArchivedRuns(direct, settings.archive) if settings.archive else None)
        self.runs = Runs(self.database)
        self.bulk = BulkActions(self.database)
        self.finder = Finder(self.database)
        self.audit = AuditLog(self.database)
        self.catalog = Catalog(self.database)
        self.members = Members(self.database)
        self.pauses = Pauses(self.database)
        self.queues = Queues(self.database)
        self.questions = Questions(self.database)
        self.signals = Signals(self.database)
        self.series = SeriesIndex(self.database)
        self.carried = Carried(self.database)
        self.schedules = Schedules(self.database)
        self.limits = Limits(self.database)
        self.cache = CacheStore(self.database)
        self.retention = Retention(self.database)
        self.migrations = Migrations(self.database)
        self.blob_index = BlobIndex(self.database)
        self.blobs = Blobs(settings.blobs, self.blob_index.register)
        self.notifier = Notifier(self.database)

    def uid(self, run_id: str) -> str:
        return self.runs.uid(check_id(run_id, "a run's id"))

    def run_row(self, run_id: str) -> RunRow:
        return self.runs.glance(self.uid(run_id)).record.run
