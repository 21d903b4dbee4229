"""pytest fixtures. A project opts in with `pytest_plugins = ["wavegraph.testing.fixtures"]` in its top conftest.py."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pytest

from wavegraph import testing
from wavegraph.model.state import State
from wavegraph.nodes.local_cache import PROCESS_CACHE

if TYPE_CHECKING:
    from wavegraph.client import Client


@pytest.fixture(autouse=True)
def _wavegraph_empty_cache(request: pytest.FixtureRequest) -> None:
    """Each test starts with nothing cached, in this process and in the cluster of `wavegraph_client`."""
    PROCESS_CACHE.reset()
    if "wavegraph_client" in request.fixturenames:
        client: Client = request.getfixturevalue("wavegraph_client")
        for graph in client.graphs() if client._cluster.cache.size().entries else ():
            client.clear_cache(graph)


@pytest.fixture
def run_graph() -> Callable[..., State]:
    """`run_graph(graph, input, stubs=…, answers=…)` runs a graph in this process."""
    return testing.run_graph


@pytest.fixture
def crash_test() -> Callable[..., testing.CrashReport]:
    """`crash_test(graph, input)` crashes and resumes a graph at every save."""
    return testing.crash_test


@pytest.fixture(scope="module")
def wavegraph_modules(request: pytest.FixtureRequest) -> list[str]:
    """What the worker of `wavegraph_client` serves: the test's own file. Override it to name other modules."""
    return [str(request.path)]


@pytest.fixture(scope="module")
def wavegraph_client(wavegraph_modules: list[str]) -> Iterator[Client]:
    """A client of an embedded cluster, which the tests of one file share."""
    from wavegraph.embedded.cluster import EmbeddedCluster

    with EmbeddedCluster(wavegraph_modules, env={"PYTHONPATH": os.pathsep.join(sys.path)}, quiet=True) as cluster:
        yield cluster.client
