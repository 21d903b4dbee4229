"""The calls of a worker's tasks share round trips, and a claim brings its task's inputs."""

import asyncio
import os
import threading
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph
from wavegraph.model.facts import Emitted, Succeeded
from wavegraph.store.calls import Call
from wavegraph.store.database import Database
from wavegraph.store.endpoint import Outage
from wavegraph.store.leases import Lease, Leases
from wavegraph.store.parts import BUDGET
from wavegraph_workers.inputs import InputReader


@pytest.fixture
def leases(rig):
    return Leases(rig.database, "worker", LEASE, Outage())


@pytest.fixture
def trips(rig):
    """The thread and the calls of each round trip that a batcher makes."""
    made, batch = [], rig.database.batch

    def noted(calls):
        if calls and isinstance(calls[0], Call) and calls[0].script in ("claim", "report"):
            made.append((threading.current_thread(), calls))
        return batch(calls)

    with patch.object(rig.database, "batch", noted):
        yield made


def leases_of(sends):
    return [Lease(send.uid, send.task_id) for send in sends]


def report(leases, lease, claim, number, fact, values=None):
    fact.work, fact.task_id = claim.work, lease.task_id
    return leases.report(lease, number, fact, values or {}, {})


def test_a_thread_that_is_alone_sends_its_call_itself(rig, leases, trips):
    _, *sends = rig.start(parallel("a", "b"))

    assert all(leases.claim(lease).result() for lease in leases_of(sends))

    assert [(thread, len(calls)) for thread, calls in trips] == [(threading.current_thread(), 1)] * 2


def test_the_calls_that_arrive_during_a_round_trip_share_the_next(rig, leases, trips):
    _, *sends = rig.start(parallel(*"abcde"))
    first, *others = leases_of(sends)
    replies = []
    rig.before("claim", lambda: replies.extend(map(leases.claim, others)))

    leases.claim(first).result()

    async def claimed():
        return await asyncio.gather(*map(asyncio.wrap_future, replies))

    assert [claim.task.node for claim in asyncio.run(claimed())] == [*"bcde"]
    assert [len(calls) for _, calls in trips] == [1, 4]


def test_a_batch_keeps_to_the_budget_of_one_script(rig, leases, trips):
    _, *sends = rig.start(parallel(*(f"n{index}" for index in range(300))))

    assert all(reply.result() for reply in [*map(leases.claim, leases_of(sends))])

    assert len(trips) == 3
    assert all(sum(call.cost for call in calls) <= BUDGET for _, calls in trips)


def test_a_damaged_run_and_a_call_that_cannot_be_sent_harm_no_other(rig, leases):
    (damaged, bad), (_, good) = rig.start(parallel("a")), rig.start(parallel("a"))
    rig.redis.set(rig.key("run", damaged._uid, "holds"), "of the wrong type")
    unsendable = leases.batcher.submit("other", Call("claim", {}), bool)

    refused, claimed = map(leases.claim, leases_of([bad, good]))

    assert (refused.result(), claimed.result().task.node, damaged.status()) == (None, "a", "failed")
    with pytest.raises(TypeError):
        unsendable.result()


def test_a_process_that_runs_out_of_threads_or_files_goes_on_sending(rig, leases):
    _, *sends = rig.start(parallel("a", "b"))
    first, second = leases_of(sends)

    with patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")):
        claim = leases.claim(first).result(PATIENCE)
    with patch("wavegraph.store.batcher.load_script", side_effect=OSError), pytest.raises(OSError):
        report(leases, first, claim, 1, Emitted(data="1"))

    assert leases.claim(second).result(PATIENCE)


def test_reports_keep_their_order_through_a_full_redis_which_still_takes_other_calls(own_rig, caplog):
    rig, leases = own_rig, Leases(own_rig.database, "worker", LEASE, Outage())
    run, *sends = rig.start(parallel("a", "b"))
    (lease, other), numbers = leases_of(sends), range(1, 301)
    claim, _ = leases.claim(lease).result(), leases.claim(other).result()
    rig.redis.config_set("maxmemory", 1)

    replies = [report(leases, lease, claim, number, Emitted(data=str(number))) for number in numbers]
    leases.give_up(other).result(PATIENCE)
    wait_for(lambda: caplog.records, "the outage to be logged")
    assert not any(reply.done() for reply in replies)
    rig.redis.config_set("maxmemory", 0)

    assert report(leases, lease, claim, 301, Succeeded(output={})).result(PATIENCE)
    rig.finish(run)
    assert [event.data for event in rig.events(run, "node_stream")] == [*numbers]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_round_trip_sends_its_own_calls_and_no_others(rig):
    _, *sends = rig.start(parallel(*"abc"))
    first, waiting, own = leases_of(sends)
    with closing(Database(rig.database.endpoint)) as database:
        leases, batch, exits = Leases(database, "worker", LEASE), database.batch, []

        def fork(calls):
            database.batch = batch
            leases.claim(waiting)
            if (child := os.fork()) == 0:
                try:
                    os._exit(bool(leases.claim(own).result(PATIENCE)))
                finally:
                    os._exit(2)
            exits.append(
                (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), rig.redis.hlen(rig.key("holdings", "worker")))
            )
            return batch(calls)

        database.batch = fork
        assert leases.claim(first).result()

    assert exits == [(1, 1)]


@pytest.mark.parametrize(("size", "must_read"), [(1, False), (1_000, False), (100_000, True)])
def test_a_claim_brings_its_snapshot_and_its_small_values(rig, leases, size, must_read):
    graph = Graph("g").node("a", lambda state: {"a": "a" * size}).node("b", lambda state: None)
    run, send = rig.start(graph.edge(START, "a").edge("a", "b"), {"given": "x" * 100})
    rig.perform(send)
    [lease] = leases_of(rig.advance(run))
    claim = leases.claim(lease).result()

    inputs = InputReader(rig.database, leases).inputs(lease.uid, claim, claim.task)

    assert inputs.done() != must_read
    assert [len(inputs.result().state[key]) for key in ("given", "a")] == [102, size + 2]


def test_a_snapshot_is_sent_once_to_a_process(own_rig):
    rig, leases = own_rig, Leases(own_rig.database, "worker", LEASE)
    _, *sends = rig.start(parallel(*"abcd"), {"given": "x" * 10_000})
    *together, later = leases_of(sends)
    rig.redis.config_resetstat()

    claims = [reply.result() for reply in [*map(leases.claim, together)]] + [leases.claim(later).result()]

    assert 10_000 < rig.redis.info("stats")["total_net_output_bytes"] < 20_000
    assert all(InputReader(rig.database, leases).inputs(later.uid, each, each.task).done() for each in claims)
