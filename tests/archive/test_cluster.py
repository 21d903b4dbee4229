"""Real coordinators, a worker and Postgres, which hangs for a while."""

import json

import psycopg
import pytest
from fastapi.testclient import TestClient

from tests.archive.rig import order
from tests.support.cluster import Cluster
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, AsyncClient, Graph, request_human_input
from wavegraph.web import create_app

orders = order()
asking = Graph("asking").node("ask", lambda state: request_human_input("Well?")).edge(START, "ask")


@pytest.fixture
def cluster(redis_server, postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_ARCHIVE", postgres_url)
    settings = {"WAVEGRAPH_ARCHIVE": postgres_url, "WAVEGRAPH_ARCHIVE_AFTER_SECONDS": "0"}
    with Cluster(redis_server.url, tmp_path, **settings) as cluster:
        coordinator = cluster.coordinator(wait=False)
        cluster.worker(__name__, pool="threads")
        coordinator.wait_for_line("is ready")
        yield cluster


def test_live_work_goes_on_while_the_archive_hangs_and_all_readers_follow_a_run_there(cluster, postgres_url):
    client, store = cluster.client, cluster.client._cluster
    http = TestClient(create_app(AsyncClient(cluster.url, prefix=cluster.prefix)), base_url="http://127.0.0.1")

    def in_redis(run):
        return store.database.redis.exists(store.database.keys.run(run._uid))

    def metric(name):
        return float(next(line for line in http.get("/metrics").text.splitlines() if line.startswith(name)).split()[1])

    def archive_check():
        return next(check for check in client.doctor() if check.name == "archive")

    def over_http(run):
        parts = ("", "/events", "/history", "/state", "/graph", "/lineage", "/children", "/questions")
        paths = [
            *(f"/v1/runs/{run.id}{part}" for part in parts),
            *(f"/page/{part}?run={run.id}" for part in ("drawing", "inherited")),
        ]
        return [http.get(path).raise_for_status().text for path in paths]

    failed = client.submit("order", {"error": "value"})
    wait_for(lambda: not in_redis(failed), "the first run to be archived")
    assert (archive_check().verdict, metric("wavegraph_archive_up")) == ("ok", 1)

    with http, psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK TABLE wavegraph_contents")  # Lists still work, and no run can be written or read.
        action = client.retry_all("order")
        run, paused = client.submit("order", {"note": "a"}), client.submit("asking")
        assert run.result(PATIENCE)["picked"]
        wait_for(lambda: paused.status() == "paused", "the question")
        waiting = "SELECT pid FROM pg_locks WHERE NOT granted"
        wait_for(lambda: len(blocker.execute(waiting).fetchall()) == 2, "both of the coordinator's threads to hang")
        assert client.bulk_action(client.cancel_all("asking").id, wait=PATIENCE).acted == 1
        assert client.submit("order").result(PATIENCE)["picked"]
        before = over_http(run)

        blocker.execute("ALTER TABLE wavegraph_contents RENAME TO away")
        blocker.commit()
        wait_for(lambda: archive_check().verdict == "problem", "doctor to say so")
        assert "Runs are not being archived" in archive_check().text
        assert metric("wavegraph_archive_up") == 0
        assert in_redis(run)

        blocker.execute("ALTER TABLE away RENAME TO wavegraph_contents")
        blocker.commit()
        assert client.bulk_action(action.id, wait=PATIENCE).acted == 1
        wait_for(lambda: not in_redis(run), "the run to be archived")

        assert over_http(run) == before
        assert json.loads(cluster.command("runs", "--json", "--search", run.id).stdout)["runs"][0]["status"] == "done"
        refused = cluster.command("status", run.id, WAVEGRAPH_ARCHIVE="")
        assert (refused.returncode, "is archived" in refused.stderr) == (4, True)
