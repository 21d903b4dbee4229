import pytest

from tests.api.serving import SECRET, caller, serve
from tests.protocol.conftest import rig  # noqa: F401
from tests.support.cluster import Cluster


@pytest.fixture(scope="package")
def working(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("api")) as cluster:
        cluster.coordinator(wait=False)
        worker = cluster.worker("tests.client.graphs", pool="threads", concurrency=8, wait=False)
        blobs = cluster.folder / "blobs"
        cluster.server, cluster.address = serve(cluster, WAVEGRAPH_STREAM_SECRETS=SECRET, WAVEGRAPH_BLOBS=blobs)
        worker.wait_for_line("serves")
        yield cluster
        assert "Traceback" not in cluster.server.output()


@pytest.fixture
def http(working):
    with caller(working.address) as http:
        yield http
