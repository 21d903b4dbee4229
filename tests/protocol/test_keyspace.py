"""With real processes, since Celery and kombu have keys of their own."""

from tests.protocol.steering import SteeredDatabase, contents
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, Limit
from wavegraph.graph.builder import program_of
from wavegraph.store.catalog import Catalog
from wavegraph.store.retention import Retention

COUNTERS = {"submitted", "asked", "turns"}
HEARTBEATS = {"sweep", "alive", "members"}


def gated(state, ctx):
    Ledger.of(state).note("gated")
    wait_for(lambda: ctx.cancelled, "the cancel")


graph = (
    Graph("everything")
    .map("map", lambda item: "x" * 500, over="items", key="out", limit=Limit("api", concurrent=1, rate="50/s"))
    .ask("ask", "Well?", key="ok", timeout=1000)
    .node("gated", gated, queue="other")
    .node("quick")
    .edge(START, "map", "ask")
    .router("ask", lambda state: state["ok"], {"stop": "quick", "go on": ["gated", "quick"]})
)


def test_expired_runs_and_a_retired_version_leave_no_key(redis_server, tmp_path, ledger):
    old = program_of(graph).topology.version
    metrics = f"version:{old}:metrics"
    with Cluster(redis_server.url, tmp_path) as cluster:

        def keyspace():
            found = contents(redis_server.client, cluster.prefix)
            return {key: members for key, members in found.items() if key not in {*COUNTERS, *HEARTBEATS, metrics}}

        coordinator = cluster.coordinator(wait=False)
        worker = cluster.worker(__name__, pool="threads")
        wait_for(lambda: any(key.startswith("serving") for key in keyspace()), "the worker's first beat")
        before = keyspace()
        runs = [cluster.client.submit(graph, {"items": [1, 2, 3], "ledger": str(ledger)}) for _ in range(2)]
        for run, answer in zip(runs, ["stop", "go on"], strict=True):
            run.answer(run.result(PATIENCE)["_interrupts"][0]["id"], answer)
        ledger.wait_for_call("gated")
        wait_for(lambda: any(key.endswith(".j") and runs[1]._uid in key for key in keyspace()), "half a chord")
        runs[1].cancel()
        assert [run.result(PATIENCE)["_status"] for run in runs] == ["done", "cancelled"]

        coordinator.kill()
        cluster.coordinator(WAVEGRAPH_RETENTION_SECONDS=0.5, WAVEGRAPH_LEASE_SECONDS=2)
        wait_for(lambda: keyspace() == before, "the keyspace to be as it was")

        worker.kill()
        later = SteeredDatabase(redis_server.url, prefix=cluster.prefix)
        later.time = redis_server.client.time()[0] + 3600
        Catalog(later).publish(program_of(Graph("everything").node("new").edge(START, "new")).topology)
        assert old in str(keyspace())
        Retention(later).collect(60)
        assert old not in str(contents(redis_server.client, cluster.prefix))
