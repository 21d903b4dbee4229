"""A call inside a node waits for its permit without asking Redis again and again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Limit
from wavegraph.nodes import limits
from wavegraph.nodes.limits import Limited
from wavegraph.store import permit_waiters

ONE = Limit("api", concurrent=1)


def plain(state):
    with Limited(ONE):
        return {"called": True}


async def awaiting(state):
    async with Limited(ONE):
        await asyncio.sleep(0)
        return {"called": True}


@pytest.fixture
def holder(rig, monkeypatch):
    """A task that has the only permit. Nothing but a notification makes a waiter ask again."""
    monkeypatch.setattr(permit_waiters, "RECHECK_SECONDS", 2 * PATIENCE)
    return rig.claim(rig.start(parallel("a", graph="holder", limit=ONE))[1])


@pytest.mark.parametrize("node", [plain, awaiting])
def test_a_waiting_call_asks_again_only_when_it_is_notified(rig, holder, monkeypatch, node):
    run, send = rig.start(parallel("agent", fn=node))
    monkeypatch.setattr(limits, "LOOK_AGAIN_SECONDS", limits.ASK_AGAIN_SECONDS)
    scripts, checks, should_ask = [], [], Limited._should_ask
    monkeypatch.setattr(Limited, "_should_ask", lambda self: checks.append(1) or should_ask(self))
    rig.database.around = lambda name, arguments, call: (call(), scripts.append(name))[0]

    with ThreadPoolExecutor() as pool:
        performed = pool.submit(rig.perform, send)
        try:
            wait_for(lambda: scripts.count("acquire") >= 2 and len(checks) > 10, "the call to have waited a while")
        finally:
            holder.succeed()
            rig.steps.sweep(LEASE)
        assert performed.result(PATIENCE)

    assert scripts.count("acquire") == 3  # at first, when its subscription took effect, and in its turn
    assert rig.finish(run)["called"]


def test_a_notification_wakes_an_async_call_that_is_not_polling(rig, holder, monkeypatch):
    send, looks, should_ask = rig.start(parallel("agent", fn=awaiting))[1], [], Limited._should_ask
    monkeypatch.setattr(limits, "LOOK_AGAIN_SECONDS", 2 * PATIENCE)
    monkeypatch.setattr(Limited, "_should_ask", lambda self: looks.append(should_ask(self)) or looks[-1])

    with ThreadPoolExecutor() as pool:
        performed = pool.submit(rig.perform, send)
        try:
            wait_for(lambda: looks[-2:] == [True, False], "the call to rely on its subscription")
        finally:
            holder.succeed()
            rig.steps.sweep(LEASE)
        assert performed.result(PATIENCE)


def test_a_call_that_misses_its_turn_no_longer_relies_on_notifications(rig, holder):
    limiter = rig.claim(rig.start(parallel("agent"))[1]).limiter
    assert not limiter.acquire(ONE.quota(), "call")
    wait_for(lambda: limiter.should_ask("call"), "the subscription")
    assert not limiter.acquire(ONE.quota(), "call")
    assert not limiter.should_ask("call")
    holder.succeed()
    rig.steps.sweep(LEASE)
    wait_for(lambda: limiter.should_ask("call"), "the notification")
    rig.database.time += 3
    assert rig.claim(rig.start(parallel("a", graph="holder", limit=ONE))[1])

    assert not limiter.acquire(ONE.quota(), "call")

    assert limiter.should_ask("call")
    limiter.release(ONE.quota(), "call")


@pytest.fixture
def crowd(rig, holder):
    """A limiter with 20 waiting calls, which have all asked again since they subscribed."""
    limiter, calls = rig.claim(rig.start(parallel("agent"))[1]).limiter, [f"call{number}" for number in range(20)]
    for call in calls:
        assert not limiter.acquire(ONE.quota(), call)
    wait_for(lambda: all(map(limiter.should_ask, calls)), "the subscriptions")
    for call in calls:
        assert not limiter.acquire(ONE.quota(), call)
    yield limiter, calls
    for call in calls:
        limiter.release(ONE.quota(), call)


def ask(limiter, calls):
    """Returns whether each call that had reason to ask got its permit."""
    return {call: limiter.acquire(ONE.quota(), call) for call in calls if limiter.should_ask(call)}


def test_one_waiter_checks_for_all_and_wakes_one_whose_notification_was_lost(rig, holder, crowd):
    limiter, calls = crowd
    group = limiter.waiters["call0"].group
    assert ask(limiter, calls) == {}

    group.checked_at -= 2 * PATIENCE
    assert ask(limiter, calls) == {"call0": False}
    holder.succeed()
    request = limiter.waiters["call7"].request
    rig.redis.zrem(rig.key("limit", "parked", "api"), request)
    rig.redis.zadd(rig.key("limit", "called", "api"), {request: rig.database.time + 2})
    group.checked_at -= 2 * PATIENCE

    assert ask(limiter, calls) == {"call0": False, "call7": True}


def test_a_new_subscription_costs_one_check_for_all_waiters(crowd):
    limiter, calls = crowd

    for waiter in limiter.waiters.values():
        waiter.on_subscribed()

    assert ask(limiter, calls) == {"call0": False}
