"""After a rollback, the release carries on what today's code wrote: the stored cases, less those with short timers.

The release gives a graph with a state model another version than today's code does, and its workers serve no equivalent
versions. So the typed runs have to move, and the grace period is short here. The pinned ones have no state model.
"""

import json
import sys

import pytest

from tests.support.cluster import Cluster
from tests.upgrade import graphs, reader, writer
from tests.upgrade.cases import EVERYWHERE, ON_A_CLUSTER


def without_timers(cases):
    return [name for name, case in cases.items() if not case.has_timer]


@pytest.fixture(scope="module")
def results(release, redis_server, tmp_path_factory):
    settings = {"WAVEGRAPH_LEASE_SECONDS": 3, "WAVEGRAPH_MIGRATE_AFTER_SECONDS": 1}
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster"), **settings) as cluster:
        writer.fill_cluster(cluster, with_timers=False)
        cluster.coordinator(release=release, wait=False)
        cluster.worker(graphs.__name__, release=release)
        yield json.loads(release.run("-m", reader.__name__, "carry_on", cluster.url, cluster.prefix))


@pytest.fixture(scope="module")
def checkpoints(release, redis_server, tmp_path_factory):
    """The events that today's code saved, and what the release made of each checkpoint."""
    folder = tmp_path_factory.mktemp("checkpoints")
    with Cluster(redis_server.url, folder) as cluster:
        command = (sys.executable, "-m", writer.__name__, "checkpoints", folder.as_uri(), "--no-timers")
        process = cluster.start(*command, WRITING=folder)
        assert process.wait() == 0
    saved_events = json.loads(process.output().splitlines()[-1])
    return saved_events, json.loads(release.run("-m", reader.__name__, "resume_all", folder.as_uri()))


@pytest.mark.parametrize("name", without_timers(ON_A_CLUSTER))
def test_the_release_carries_on_a_run(name, results):
    assert results[name] == ON_A_CLUSTER[name].result


@pytest.mark.parametrize("name", without_timers(EVERYWHERE))
def test_the_release_carries_on_a_checkpoint(name, checkpoints):
    saved_events, resumed = checkpoints

    assert resumed[name]["result"] == EVERYWHERE[name].result
    unread = [(event["seq"], event["type"]) for event in saved_events[name]]
    assert [(event["seq"], event["type"]) for event in resumed[name]["events"]][: len(unread)] == unread
