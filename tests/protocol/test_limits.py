"""Shared limits, call by call."""

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Graph
from wavegraph.model.limits import Limit
from wavegraph.store.limits import Limits, LimitUse

ONE = Limit("api", concurrent=1)


def admitted(rig):
    return rig.steps.sweep(LEASE, lost_after=1e9).permitted


def task_ids(sends):
    return [(send.uid, send.task_id) for send in sends]


def fan_out(limit, name="fan"):
    return Graph(name).map("m", lambda item: item, over="items", key="out", limit=limit).edge(START, "m")


def test_a_ticket_without_room_is_parked_with_no_lease_and_no_message(rig):
    run, a, b = rig.start(parallel("a", "b", limit=ONE, timeout=1000))
    holder = rig.claim(a)

    assert not rig.claim(b)

    assert rig.wait(3 * LEASE, renewing=[holder]) == []
    assert admitted(rig) == []
    assert [event.node for event in rig.events(run, "node_start")] == ["a"]
    assert Limits(rig.database).use("api", b.uid, b.task_id) == LimitUse(ahead=0, acquired=1, recent=0)


def test_places_go_first_come_first_served_across_graphs(rig):
    sends = [rig.start(parallel("a", graph=f"g{number}", limit=ONE))[1] for number in range(5)]
    first, *waiting, newcomer = sends
    holder = rig.claim(first)
    waiting.reverse()
    assert not any(rig.claim(send) for send in waiting)

    holder.succeed()

    assert not rig.claim(newcomer)
    for expected in [*waiting, newcomer]:
        [send] = admitted(rig)
        assert task_ids([send]) == task_ids([expected])
        assert admitted(rig) == []
        assert rig.claim(send).succeed()


def test_a_place_is_freed_with_the_lease_and_its_holder_cannot_come_back(rig):
    run, a, b = rig.start(parallel("a", "b", limit=ONE))
    frozen = rig.claim(a)
    rig.claim(b)
    rig.database.time += 1
    rig.outlast_lease()

    assert not frozen.renew()
    assert not frozen.journal("step")
    assert rig.claim(b)
    assert not rig.claim(*rig.advance(run))


def test_work_that_lost_its_lease_does_not_go_to_the_back_of_the_line(rig):
    run, a, b, c = rig.start(parallel("a", "b", "c", limit=ONE))
    dead = rig.claim(a)
    assert not rig.claim(b)
    assert not rig.claim(c)
    dead.renew("dead")
    holder = rig.claim(*admitted(rig))
    assert not rig.claim(*rig.advance(run))

    holder.succeed()

    assert task_ids(admitted(rig)) == task_ids([a])


@pytest.mark.parametrize("end", [lambda holder: holder.renew("dead"), lambda holder: holder.succeed()])
def test_a_cancelled_node_keeps_its_place_until_it_has_stopped(rig, end):
    run, a = rig.start(parallel("a", limit=ONE))
    _, b = rig.start(parallel("a", limit=ONE))
    holder = rig.claim(a)
    rig.claim(b)
    run.cancel()
    rig.advance(run)

    assert not holder.renew()
    rig.wait(2 * LEASE, renewing=[holder])
    assert admitted(rig) == []
    end(holder)
    assert task_ids(admitted(rig)) == task_ids([b])


def test_a_cancelled_ticket_leaves_the_line(rig):
    (_, a), (cancelled, b), (_, c) = [rig.start(parallel("a", limit=ONE)) for _ in range(3)]
    holder, _, _ = map(rig.claim, (a, b, c))
    cancelled.cancel()
    rig.advance(cancelled)

    holder.succeed()

    assert task_ids(admitted(rig)) == task_ids([c])


def test_room_is_not_kept_for_long_for_a_ticket_that_no_worker_takes(rig):
    _, a, b, c, d = rig.start(parallel("a", "b", "c", "d", limit=ONE))
    holder, *_ = map(rig.claim, (a, b, c, d))
    holder.succeed()
    assert task_ids(admitted(rig)) == task_ids([b])

    rig.database.time += 3
    holder = rig.claim(*admitted(rig))

    assert not rig.claim(b)
    holder.succeed()
    assert task_ids(admitted(rig)) == task_ids([b])  # it kept its turn


def test_the_rate_holds_in_every_window_however_late_the_claims_come(rig):
    _, *sends = rig.start(fan_out(Limit("api", rate="3/10s")), {"items": list(range(15))})
    starts = []
    for tick in range(200):
        if tick % 13 < 7:  # otherwise the workers are busy, and messages pile up
            starts += [rig.database.time for send in sends if (holder := rig.claim(send)) and holder.succeed()]
            sends = []
        rig.database.time += 0.5
        sends += admitted(rig)

    assert len(starts) == 15
    assert all(later - earlier >= 10 for earlier, later in zip(starts, starts[3:], strict=False))
    assert starts[3] - starts[0] < 14


def test_the_sweep_wakes_when_the_rate_has_room(rig):
    _, a, b = rig.start(parallel("a", "b", limit=Limit("api", rate="1/s")))
    rig.claim(a).succeed()
    rig.claim(b)
    admitted(rig)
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


def test_a_call_inside_a_node_shares_the_line_and_is_freed_with_the_lease(rig):
    _, node, later = rig.start(parallel("a", "b", limit=ONE))
    _, agent = rig.start(parallel("agent", graph="other"))
    holder, caller = rig.claim(node), rig.claim(agent)
    assert not caller.limiter.acquire(ONE.quota(), "call")
    assert not rig.claim(later)

    holder.succeed()
    assert admitted(rig) == []
    assert caller.limiter.acquire(ONE.quota(), "call")
    assert admitted(rig) == []
    caller.renew("dead")

    assert not caller.limiter.acquire(ONE.quota(), "another")
    assert task_ids(admitted(rig)) == task_ids([later])


def test_the_work_of_passing_on_a_place_does_not_grow_with_the_line(own_rig):
    def commands(name, parked):
        _, first, *rest = own_rig.start(fan_out(Limit(name, concurrent=1), name), {"items": [0] * (parked + 1)})
        holder = own_rig.claim(first)
        assert not any(own_rig.claim(send) for send in rest)
        admitted(own_rig)
        own_rig.redis.config_resetstat()
        holder.succeed()
        assert own_rig.claim(*admitted(own_rig))
        return own_rig.redis.info("stats")["total_commands_processed"]

    commands("warm", 5)
    assert commands("long", 500) <= commands("short", 5) + 5


def test_an_unused_limit_leaves_no_key(rig):
    graph = parallel("a", "b", limit=Limit("api", concurrent=1, rate="5/10s", per="tenant"))
    _, a, b = rig.start(graph, {"tenant": "acme"})
    holder, _ = map(rig.claim, (a, b))
    holder.succeed()
    rig.claim(*admitted(rig)).succeed()

    rig.wait(11)

    assert [key for key in rig.database.contents() if "limit" in key or "stays" in key] == []
