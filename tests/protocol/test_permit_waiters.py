"""A call inside a node waits for its permit without asking Redis again and again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import Limit
from wavegraph.nodes.limits import Limited
from wavegraph.store import leases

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
    monkeypatch.setattr(leases, "RECHECK_SECONDS", 2 * PATIENCE)
    return rig.claim(rig.start(parallel("a", graph="holder", limit=ONE))[1])


@pytest.mark.parametrize("node", [plain, awaiting])
def test_a_waiting_call_asks_again_only_when_it_is_notified(rig, holder, monkeypatch, node):
    run, send = rig.start(parallel("agent", fn=node))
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
