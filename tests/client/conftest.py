import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

GRAPHS = "tests.client.graphs"


@pytest.fixture(scope="session")
def live(redis_server, tmp_path_factory):
    """A coordinator, a roomy worker, and one with a single slot for the queue "narrow". Nobody serves "gpu"."""
    with Cluster(redis_server.url, tmp_path_factory.mktemp("live")) as cluster:
        cluster.leader = cluster.coordinator(wait=False)
        narrow = cluster.worker(GRAPHS, "--queue", "narrow", pool="threads", concurrency=1, wait=False)
        cluster.worker(GRAPHS, "--queue", "default", pool="threads", concurrency=8)
        narrow.wait_for_line("serves")
        cluster.leader.wait_for_line("is ready")
        fleet = cluster.client.workers
        wait_for(lambda: len(fleet().workers) == 2 and fleet().coordinators, "their first heartbeats")
        yield cluster


@pytest.fixture
def client(live):
    return live.client


@pytest.fixture
def gate(ledger):
    """The input of a gated graph. The gate opens at the end, so that no slot stays taken."""
    yield {"ledger": str(ledger)}
    ledger.open("go")
