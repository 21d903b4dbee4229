"""Shared limits, call by call."""

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Graph
from wavegraph.model.limits import Limit
from wavegraph.store.limits import Limits, LimitUse
from wavegraph.store.members import Member, Members

ONE = Limit("api", concurrent=1)


def permitted(rig):
    return rig.steps.sweep(LEASE, lost_after=1e9).permitted


def task_ids(sends):
    return [(send.uid, send.task_id) for send in sends]


def fan_out(limit, name="fan"):
    return Graph(name).map("m", lambda item: item, over="items", key="out", limit=limit).edge(START, "m")


def test_a_task_without_a_permit_waits_with_no_lease_and_no_message(rig):
    run, a, b = rig.start(parallel("a", "b", limit=ONE, timeout=1000))
    worker = rig.claim(a)

    assert not rig.claim(b)

    assert rig.wait(3 * LEASE, renewing=[worker]) == []
    assert permitted(rig) == []
    assert [event.node for event in rig.events(run, "node_start")] == ["a"]
    assert Limits(rig.database).use("api", b.uid, b.task_id) == LimitUse(ahead=0, acquired=1, recent=0)


def test_permits_go_first_come_first_served_across_graphs(rig):
    sends = [rig.start(parallel("a", graph=f"g{number}", limit=ONE))[1] for number in range(5)]
    first, *waiting, newcomer = sends
    worker = rig.claim(first)
    waiting.reverse()
    assert not any(rig.claim(send) for send in waiting)

    worker.succeed()

    assert not rig.claim(newcomer)
    for expected in [*waiting, newcomer]:
        [send] = permitted(rig)
        assert task_ids([send]) == task_ids([expected])
        assert permitted(rig) == []
        assert rig.claim(send).succeed()


def test_a_permit_is_freed_with_the_lease_and_its_worker_cannot_come_back(rig):
    run, a, b = rig.start(parallel("a", "b", limit=ONE))
    frozen = rig.claim(a)
    rig.claim(b)
    rig.database.time += 1
    rig.outlast_lease()

    assert not frozen.renew()
    assert not frozen.journal("step")
    assert rig.claim(b)
    assert not rig.claim(*rig.advance(run))


def test_work_that_lost_its_lease_does_not_go_to_the_back_of_the_queue(rig):
    run, a, b, c = rig.start(parallel("a", "b", "c", limit=ONE))
    dead = rig.claim(a)
    assert not rig.claim(b)
    assert not rig.claim(c)
    dead.renew("dead")
    worker = rig.claim(*permitted(rig))
    assert not rig.claim(*rig.advance(run))

    worker.succeed()

    assert task_ids(permitted(rig)) == task_ids([a])


@pytest.mark.parametrize("end", [lambda worker: worker.renew("dead"), lambda worker: worker.succeed()])
def test_a_cancelled_node_keeps_its_permit_until_it_has_stopped(rig, end):
    run, a = rig.start(parallel("a", limit=ONE))
    _, b = rig.start(parallel("a", limit=ONE))
    worker = rig.claim(a)
    rig.claim(b)
    run.cancel()
    rig.advance(run)

    assert not worker.renew()
    rig.wait(2 * LEASE, renewing=[worker])
    assert permitted(rig) == []
    end(worker)
    assert task_ids(permitted(rig)) == task_ids([b])


def test_a_cancelled_task_stops_waiting_for_its_permit(rig):
    (_, a), (cancelled, b), (_, c) = [rig.start(parallel("a", limit=ONE)) for _ in range(3)]
    worker, _, _ = map(rig.claim, (a, b, c))
    cancelled.cancel()
    rig.advance(cancelled)

    worker.succeed()

    assert task_ids(permitted(rig)) == task_ids([c])


def test_a_permit_is_not_reserved_for_long_for_a_task_that_no_worker_takes(rig):
    _, a, b, c, d = rig.start(parallel("a", "b", "c", "d", limit=ONE))
    worker, *_ = map(rig.claim, (a, b, c, d))
    worker.succeed()
    assert task_ids(permitted(rig)) == task_ids([b])

    rig.database.time += 3
    worker = rig.claim(*permitted(rig))

    assert not rig.claim(b)
    worker.succeed()
    assert task_ids(permitted(rig)) == task_ids([b])  # it kept its turn


@pytest.mark.parametrize("stranded", [1, 150])
def test_tasks_whose_queue_has_no_worker_are_passed_over_and_keep_their_turn(rig, stranded):
    _, first, *parked = rig.start(fan_out(ONE), {"items": [0] * (stranded + 1)})
    _, a, b = rig.start(parallel("a", "b", limit=ONE, queue="other"))
    holder, *_ = map(rig.claim, (first, *parked, a, b))
    members = Members(rig.database)
    members.beat(Member("worker", queues=[a.queue]), LEASE)
    members.beat(Member("worker", queues=[first.queue]), 1)
    rig.database.time += 2
    holder.succeed()

    assert task_ids(permitted(rig) + permitted(rig)) == task_ids([*parked, a])

    holder = rig.claim(a)
    members.beat(Member("worker", queues=[first.queue]), LEASE)
    assert not rig.claim(parked[0])
    holder.succeed()
    assert task_ids(permitted(rig)) == task_ids(parked[:1])


def test_the_rate_holds_in_every_window_however_late_the_claims_come(rig):
    _, *sends = rig.start(fan_out(Limit("api", rate="3/10s")), {"items": list(range(15))})
    starts = []
    for tick in range(200):
        if tick % 13 < 7:  # otherwise the workers are busy, and messages pile up
            starts += [rig.database.time for send in sends if (worker := rig.claim(send)) and worker.succeed()]
            sends = []
        rig.database.time += 0.5
        sends += permitted(rig)

    assert len(starts) == 15
    assert all(later - earlier >= 10 for earlier, later in zip(starts, starts[3:], strict=False))
    assert starts[3] - starts[0] < 14


def test_the_sweep_wakes_when_the_rate_has_room(rig):
    _, a, b = rig.start(parallel("a", "b", limit=Limit("api", rate="1/s")))
    rig.claim(a).succeed()
    rig.claim(b)
    permitted(rig)
    rig.database.time += 0.999

    assert rig.steps.sweep(LEASE).pause == pytest.approx(0.001, abs=1e-5)


def test_a_replayed_claim_counts_one_start(rig):
    _, *sends = rig.start(parallel("a", "b", "c", limit=Limit("api", concurrent=2, rate="2/m")))
    rig.lose_replies()

    assert [bool(rig.claim(send)) for send in sends] == [True, True, False]


def test_each_value_of_the_key_is_counted_apart(rig):
    graph = parallel("a", limit=Limit("api", concurrent=1, per="tenant"))
    tenants = ["acme", "x" * 500, "acme", 1, "1", "x" * 500]

    claims = [bool(rig.claim(rig.start(graph, {"tenant": tenant})[1])) for tenant in tenants]

    assert claims == [True, True, False, True, True, False]


def test_a_call_inside_a_node_waits_among_the_tasks_and_is_freed_with_the_lease(rig):
    _, node, later = rig.start(parallel("a", "b", limit=ONE))
    _, agent = rig.start(parallel("agent", graph="other"))
    worker, caller = rig.claim(node), rig.claim(agent)
    assert not caller.limiter.acquire(ONE.quota(), "call")
    assert not rig.claim(later)

    worker.succeed()
    assert permitted(rig) == []
    assert caller.limiter.acquire(ONE.quota(), "call")
    assert permitted(rig) == []
    caller.renew("dead")

    assert not caller.limiter.acquire(ONE.quota(), "another")
    assert task_ids(permitted(rig)) == task_ids([later])


def test_the_work_of_passing_on_a_permit_does_not_grow_with_the_number_waiting(own_rig):
    def commands(name, waiting):
        _, first, *rest = own_rig.start(fan_out(Limit(name, concurrent=1), name), {"items": [0] * (waiting + 1)})
        worker = own_rig.claim(first)
        assert not any(own_rig.claim(send) for send in rest)
        permitted(own_rig)
        own_rig.redis.config_resetstat()
        worker.succeed()
        assert own_rig.claim(*permitted(own_rig))
        return own_rig.redis.info("stats")["total_commands_processed"]

    commands("warm", 5)
    assert commands("long", 500) <= commands("short", 5) + 5


def test_an_unused_limit_leaves_no_key(rig):
    graph = parallel("a", "b", limit=Limit("api", concurrent=1, rate="5/10s", per="tenant"))
    _, a, b = rig.start(graph, {"tenant": "acme"})
    worker, _ = map(rig.claim, (a, b))
    worker.succeed()
    rig.claim(*permitted(rig)).succeed()

    rig.wait(11)

    assert [key for key in rig.database.contents() if "limit" in key or "stays" in key] == []
