"""The protocol tests' cluster without processes, with an archive, and some graphs to fill it."""

from contextlib import suppress
from unittest.mock import patch

import pytest
import sqlalchemy

from tests.protocol.rig import Rig
from tests.protocol.test_children import settle
from wavegraph import START, Client, DoNotRetry, Graph
from wavegraph.coordinator.jobs.bulk import BulkJob
from wavegraph.model.bulk import BULK_TURNS
from wavegraph.model.formats import FEATURES
from wavegraph.settings import Settings
from wavegraph.store.archived import ArchivedRuns
from wavegraph.store.archiver import Archiver
from wavegraph.store.members import Member

AFTER = 60
RETENTION = 30 * 86_400

on_both = pytest.mark.parametrize("rig", ["sqlite", "postgres"], indirect=True)


def charge(state):
    if state.get("error") and not state.get("_mended"):
        raise {"value": ValueError, "final": DoNotRetry}[state["error"]](f"no charge for {state.get('note')}")
    return {"charged": state.get("note", "") * 100}


def order(name="order", **options):
    graph = Graph(name, **options).node("pick", lambda state: {"picked": True}).node("charge", charge)
    return graph.edge(START, "pick").edge("pick", "charge")


class Crash(Exception):
    pass


class ArchiveRig(Rig):
    def __init__(self, redis_url, url):
        super().__init__(redis_url)
        self.url = url
        self.client = self.client_of(url)
        self.archived = ArchivedRuns(self.database, url)
        settings = Settings(archive_after_seconds=AFTER, archive_retention_seconds=RETENTION)
        self.archiver = Archiver(self.database, self.archived, settings)
        self.coordinator.note_members([Member("worker", features=[*FEATURES])])
        self.coordinator.relay.route(BULK_TURNS, BulkJob(self.client._cluster.database, 1).take_turn)

    def client_of(self, url):
        with patch("wavegraph.client.cluster.Database", lambda *_, **__: self.database):
            return Client(self.database.url, prefix=self.database.endpoint.prefix, archive=url)

    def work(self):
        """Until no run can go on."""
        settle(self)

    def end(self, graph, state=None, **options):
        run = self.submit(graph, state, **options)
        self.finish(run)
        return run

    def archive(self, seconds=AFTER + 1):
        """Let so much time pass, and then do all that is due."""
        self.database.time += seconds
        while self.archiver.work():
            pass

    def crash_before(self, script, act):
        def crash():
            raise Crash

        self.before(script, crash)
        with suppress(Crash):
            act()
            raise AssertionError(f"{script} never ran")

    def empty_redis(self):
        self.redis.delete(*self.redis.keys(self.key("*")))

    def in_redis(self):
        return sorted(
            self.redis.hget(self.key("run", uid), "id") for uid in self.redis.zrange(self.key("runs//"), 0, -1)
        )

    def in_archive(self):
        return sorted(run_id for (run_id,) in self.query("SELECT id FROM wavegraph_runs"))

    def query(self, text):
        with self.archived.transaction(writes=True) as tables:
            result = tables._connection.execute(sqlalchemy.text(text))
            return [tuple(row) for row in result] if result.returns_rows else None

    def close(self):
        self.client.close()
        self.archived.close()
