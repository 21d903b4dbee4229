"""`limit=` means the same in one process and on a cluster."""

import asyncio
import time
from itertools import accumulate

import pytest

from tests.support.ledger import Ledger
from wavegraph import START, Graph, GraphError, Limit
from wavegraph.nodes.limits import Limited

TWO = Limit("two", concurrent=2)
PER_TENANT = Limit("tenants", concurrent=1, per="tenant")


def stay(state):
    """The first two wait for each other, so a limit that is too strict hangs and one too lax is seen."""
    ledger = Ledger.of(state)
    ledger.note("door", 1)
    ledger.note("entered")
    ledger.wait_for_call("entered", 2)
    time.sleep(0.03)
    ledger.note("door", -1)


def charging(state):
    with Limited(TWO):
        stay(state)


async def charging_async(state):
    async with Limited(TWO):
        await asyncio.to_thread(stay, state)


async def hog(item):
    await asyncio.Event().wait()


def single(name, fn, **options):
    return Graph(name).node("a", fn, **options).edge(START, "a")


shared = (
    Graph("shared")
    .map("map", lambda item, state: stay(state), over="items", key="out", limit=TWO)
    .node("node", stay, limit=TWO)
    .node("call", charging)
    .node("async call", charging_async)
    .edge(START, "map", "node", "call", "async call")
)
paced = Graph("paced").edge(START, "map")
paced.map("map", lambda item: item, over="items", key="out", limit=Limit("pace", rate="2/s"))
hogging = Graph("hogging").map("map", hog, over="items", key="out", limit=TWO).edge(START, "map")
tenants = single("tenants", lambda state: None, limit=PER_TENANT, retries=2)
greedy = single("greedy", charging, limit=TWO)


def test_nodes_items_and_calls_share_the_places(driver, ledger):
    result = driver.run(shared, {"ledger": str(ledger), "items": [0] * 6})

    assert (result["errors"], ledger.count("entered")) == ({}, 9)
    assert max(accumulate(map(int, ledger.notes("door")))) == 2


def test_a_rate_holds_starts_back(driver):
    began = time.monotonic()

    assert driver.run(paced, {"items": [1, 2, 3]})["out"] == [1, 2, 3]

    assert time.monotonic() - began >= 1


def test_a_run_that_is_stopped_leaves_no_place_taken_and_nobody_in_line(driver, ledger):
    assert driver.run(hogging, {"items": [0] * 5}, deadline=0.5)["_status"] == "failed"

    assert driver.run(shared, {"ledger": str(ledger), "items": []})["errors"] == {}


def test_a_state_without_the_key_fails_the_node_by_name(driver):
    assert driver.run(tenants, {"tenant": "acme"})["errors"] == {}
    assert "no key 'tenant', by which the limit 'tenants' counts" in driver.run(tenants, {})["errors"]["a"]


def test_a_node_cannot_wait_for_a_limit_that_it_holds(driver):
    assert "could wait for itself" in driver.run(greedy, {})["errors"]["a"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "concurrent=, rate= or both"),
        ({"concurrent": 0}, "whole number"),
        ({"concurrent": True}, "whole number"),
        ({"rate": "500 a minute"}, "'500/m'"),
        ({"rate": "0/s"}, "'500/m'"),
        ({"rate": 5}, "'500/m'"),
        ({"rate": "5/s", "per": "_key"}, "public"),
        ({"rate": "5/s", "name": "a b"}, "its name"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(options, problem):
    with pytest.raises(GraphError, match=problem):
        Limit(**{"name": "api", **options})


@pytest.mark.parametrize(("rate", "meant"), [("500/m", (500, 60)), ("20/10s", (20, 10)), ("1/2d", (1, 172_800))])
def test_a_rate_is_starts_in_a_period(rate, meant):
    quota = Limit("api", rate=rate).quota()

    assert (quota.starts, quota.period) == meant


@pytest.mark.parametrize(("body", "limit", "problem"), [(print, "api", "a Limit"), (greedy, TWO, "nodes inside")])
def test_a_limit_in_the_wrong_place_is_refused(body, limit, problem):
    with pytest.raises(GraphError, match=problem):
        single("g", body, limit=limit).check()
