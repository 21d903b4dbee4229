import gc
import os
import signal
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

from tests.support import quick
from tests.support.cluster import Cluster
from tests.support.drivers import ClusterDriver, LocalDriver
from tests.support.ledger import Ledger
from tests.support.redis_server import RedisServer
from tests.support.release import Release

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("WAVEGRAPH_", "CELERY_", "OTEL_"))]:
    del os.environ[name]

# A shell starts a background job with SIGINT ignored, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that needs a server or another process")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(quick)


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection goes through all the tests and all that they have imported.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not item.config.getoption("quick"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session", autouse=True)
def _scratch():
    """For what killed processes leave behind. Not under `tmp_path`, which is too long for a socket's name."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, patch.dict(os.environ, TMPDIR=folder):
        Path(folder).chmod(0o1777)
        yield


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared, so a test that kills or fills Redis starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The released commit, installed beside today's code."""
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def cluster(redis_server, tmp_path):
    """With no process yet."""
    with Cluster(redis_server.url, tmp_path) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def serving(request, redis_server, tmp_path_factory):
    """A coordinator, and a worker that serves the graphs at the top level of the test's module."""
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        coordinator = cluster.coordinator(wait=False)
        cluster.worker(request.module.__name__)
        coordinator.wait_for_line("is ready")
        yield cluster


@pytest.fixture(params=["local", "cluster"])
def driver(request, tmp_path):
    return LocalDriver(tmp_path) if request.param == "local" else ClusterDriver(request.getfixturevalue("serving"))


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").mkdir()
    return Ledger(tmp_path / "ledger")
