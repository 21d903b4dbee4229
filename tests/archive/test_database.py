"""The schema, its migrations, and databases that fail."""

import subprocess
import sys
from contextlib import closing
from unittest.mock import patch

import psycopg
import pytest

from tests.archive.rig import on_both, order
from tests.manual.pages import samples
from tests.support.processes import ROOT
from wavegraph import ArchiveUnavailable, ConfigurationError
from wavegraph.archive import schema
from wavegraph.archive.connection import Archive


def reopen(rig, prefix=None):
    with closing(Archive(rig.url, prefix or rig.database.endpoint.prefix)) as archive, archive.transaction():
        pass


@on_both
def test_the_documented_columns_can_be_queried(rig):
    rig.end(order(), {"error": "value", "note": "a secret"}, run_id="order-1", labels={"customer": "42"})
    rig.archive()

    found = rig.query(
        "SELECT id, graph, status, parent, series, failed_node, error_type, value FROM wavegraph_runs "
        "JOIN wavegraph_labels USING (uid) WHERE name = 'customer' "
        "AND created_at <= ended_at AND ended_at < archived_at"
    )

    assert found == [("order-1", "order", "failed", None, None, "charge", "ValueError", "42")]
    assert [*map(rig.query, samples(ROOT / "docs/archive.md", "sql"))] == [[("charge", "ValueError", 1)]]
    assert not [each for each in rig.query("SELECT * FROM wavegraph_runs")[0] if type(each) is str and "secret" in each]


@on_both
def test_a_migration_runs_once_and_whole_and_an_earlier_release_then_keeps_off(rig):
    rig.end(order(), run_id="order-1")
    rig.archive()

    def add_column(connection):
        connection.exec_driver_sql("ALTER TABLE wavegraph_runs ADD COLUMN cost integer")

    with patch.object(schema, "MIGRATIONS", [add_column, add_column]), pytest.raises(ArchiveUnavailable, match="cost"):
        reopen(rig)
    assert rig.query("SELECT version FROM wavegraph_archive") == [(1,)]
    with patch.object(schema, "MIGRATIONS", [add_column]):
        reopen(rig)
        reopen(rig)
        assert rig.query("SELECT id, cost FROM wavegraph_runs") == [("order-1", None)]

    with pytest.raises(ArchiveUnavailable, match=r"has version 2 of the schema.*Upgrade"):
        rig.archive()


def test_a_cluster_without_an_archive_does_not_import_its_libraries():
    code = "import sys, wavegraph.coordinator.service, wavegraph.client\n"
    code += "print({'sqlalchemy', 'psycopg'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_two_clusters_cannot_share_the_tables(rig):
    reopen(rig)
    with pytest.raises(ArchiveUnavailable, match="belongs to the cluster with the prefix"):
        reopen(rig, "staging")


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/x", "sqlite:///:memory:", "postgresql://me:hunter2/@db/x?a"])
def test_a_wrong_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigurationError, match="WAVEGRAPH_ARCHIVE") as refusal:
        Archive(url, "wavegraph")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("rig", ["postgres"], indirect=True)
def test_a_closed_connection_is_replaced_and_a_silent_one_is_given_up(rig):
    [(pid,)] = rig.query("SELECT pg_backend_pid()")
    with psycopg.connect(rig.url) as other:
        other.execute("SELECT pg_terminate_backend(%s, 30000)", [pid])
    assert rig.query("SELECT 1") == [(1,)]

    with patch("wavegraph.archive.connection.WRITE_SECONDS", 0.2), pytest.raises(ArchiveUnavailable):
        rig.query("SET LOCAL statement_timeout = 0; SELECT pg_sleep(1000)")
    with psycopg.connect(rig.url) as other:  # It still sleeps, and holds the lock.
        other.execute("SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
