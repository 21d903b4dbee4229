"""A worker also serves the versions under which another release has published its graphs."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BeforeValidator, create_model

from tests.deploys.rollout import order
from tests.protocol.rig import LEASE
from wavegraph import START, Graph, InvalidInput
from wavegraph.client.migration import dry_run, migrate
from wavegraph.graph.builder import program_of
from wavegraph.model.routing import queue_name
from wavegraph.store.catalog import Catalog
from wavegraph.store.members import Member, Members

OLD = "0123456789ab"
PINNED = order(1, pinned=True)


def publish_as_old(rig, graph, version=OLD):
    rig.database.time += 1
    Catalog(rig.database).publish(replace(program_of(graph).topology, version=version))


def serve_with_equivalents(rig, graph):
    version = rig.publish(graph)
    equivalents = Catalog(rig.database).equivalents([program_of(graph).topology])
    queues = [queue_name(graph.name, each, "default") for each in (version, *equivalents[graph.name])]
    rig.workers.append(Member("worker", graphs={graph.name: version}, equivalents=equivalents, queues=queues))
    rig.live(2)
    return version


@pytest.fixture
def old_run(rig):
    """A pinned run with a queued task, on a version that only a newer worker serves, as an equivalent."""
    publish_as_old(rig, PINNED)
    run = rig.client.submit("order")
    sends = rig.advance(run)
    serve_with_equivalents(rig, PINNED)
    return run, sends


def test_its_run_goes_on_where_it_is(rig, old_run):
    run, sends = old_run
    rig.live()

    assert rig.finish(run, *sends)["_status"] == "paused"
    assert (run.describe().version, rig.moves(run)) == (OLD, [])


def test_it_is_reported_neither_as_unserved_nor_as_changed(rig, old_run):
    run, _ = old_run

    assert [finding.kind for finding in run.explain().findings if finding.kind != "no_coordinator"] == ["queued"]
    assert [check.verdict for check in rig.client.doctor() if check.name == "queues"] == ["ok"]
    assert {queue.version: queue.workers for queue in rig.client.workers().queues}[OLD] == 1
    assert [each.blocked for each in rig.client.runs()] == [None]
    assert dry_run(rig.cluster, [program_of(PINNED).topology]) == []
    for run_ids in ([], [run.id]):
        assert migrate(rig.cluster, None, run_ids, unpin=False, timeout=0) == []


def test_it_is_retired_after_its_last_run_although_the_worker_lives(rig, old_run):
    run, _ = old_run
    rig.live()
    rig.retention.collect(60)
    assert OLD in rig.client.describe("order").versions

    run.delete(force=True)
    rig.live()
    rig.retention.collect(60)
    rig.live(2)

    assert OLD not in rig.client.describe("order").versions
    assert not rig.redis.keys(rig.key(f"*{OLD}*"))
    assert OLD not in [queue.version for queue in rig.client.workers().queues]


def test_new_runs_get_the_canonical_version_even_if_the_other_is_published_later(rig):
    canonical = rig.serve(PINNED)
    publish_as_old(rig, PINNED)

    serve_with_equivalents(rig, PINNED)

    assert rig.client.describe("order").version == canonical


def test_upgrading_a_worker_of_older_code_takes_no_new_runs_from_the_newer_code(rig):
    publish_as_old(rig, PINNED)
    newer = rig.serve(order(2))

    serve_with_equivalents(rig, PINNED)

    assert rig.client.describe("order").version == newer


def test_a_pin_does_not_keep_a_run_from_an_equivalent_version(rig):
    canonical = rig.serve(PINNED)
    run = rig.paused(PINNED)
    rig.stop()
    publish_as_old(rig, PINNED)
    rig.workers.append(Member("worker", graphs={"order": OLD}))
    Members(rig.database).beat(rig.workers[0], LEASE)

    rig.live()

    assert rig.moves(run) == [(canonical, OLD)]


def test_a_client_sees_the_schema_that_was_published_last(rig):
    strict, lenient = (
        Graph("g", state=create_model("State", count=(kind, ...))).node("a").edge(START, "a")
        for kind in (int, Annotated[int, BeforeValidator(len)])
    )
    version = rig.publish(strict)
    with pytest.raises(InvalidInput):
        rig.client.submit("g", {"count": [1, 2]})

    assert rig.publish(lenient) == version

    assert rig.client.submit("g", {"count": [1, 2]}).status() == "running"
