"""What only the asyncio pool promises. The faults that all pools share are tested beside this file."""

import asyncio
import threading
import time
from pathlib import Path

import psutil
import pytest

from tests.client.helpers import finding
from tests.faults.trials import assert_calm
from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, Limit
from wavegraph.graph.builder import program_of
from wavegraph.nodes.limits import Limited
from wavegraph_workers.pools import Coroutines

LEASE = 2
THREADS = 2
TIMEOUT = 1
CROWD = 600  # more leases than one script renews
HALF = Limit("half", concurrent=CROWD // 2)

arrived, released = [], asyncio.Event()


async def call(item, ctx):
    ctx.emit(item)
    await ctx.astep("before", abs, item)
    arrived.append(item)
    async with Limited(HALF):
        await ctx.astep("wait", released.wait)
    return item


async def release(state):
    """Once the crowd has waited for longer than a lease, take the worker's measure and let the crowd go."""
    while len(arrived) < CROWD:
        await asyncio.sleep(0.05)
    await asyncio.sleep(1.5 * LEASE)
    released.set()
    return {"starts": len(arrived), "threads": threading.active_count(), "files": psutil.Process().num_fds()}


async def block(state):
    async def helper():
        time.sleep(1.5 * LEASE)

    Ledger.of(state).note("block")
    await asyncio.create_task(helper())


async def hog(state):
    plain(state, None)


def plain(state, ctx):
    Ledger.of(state).note("plain")
    Ledger.of(state).pass_through("plain")


def timed(state):
    time.sleep(state["seconds"])


async def quick(state, ctx):
    return {"value": await ctx.astep("plain call", abs, -1)}


async def tidy(state):
    Ledger.of(state).note("began")
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(LEASE * 0.6)  # for two more heartbeats, which find it unwanted again
        Ledger.of(state).note("tidied")


hogging = Graph("hog").node("hog", hog).edge(START, "hog")
crowd = Graph("crowd").map("call", call, over="items", key="calls", concurrency=CROWD)
crowd.node("release", release).edge(START, "call", "release")
blocking, plains, quicks, tidying = (
    Graph(node.__name__).node(node.__name__, node).edge(START, node.__name__) for node in (block, plain, quick, tidy)
)
timing = Graph("timed").node("timed", timed, timeout=TIMEOUT).edge(START, "timed")


@pytest.fixture(scope="module")
def shared(redis_server, tmp_path_factory):
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster"), WAVEGRAPH_LEASE_SECONDS=LEASE) as cluster:
        cluster.coordinator(wait=False)
        cluster.worker(__name__, "--threads", THREADS, pool="asyncio", concurrency=CROWD + 1)
        yield cluster
        assert_calm(*cluster.processes)


def test_a_crowd_waits_in_steps_and_for_permits_with_few_threads_and_connections(shared):
    result = shared.client.submit("crowd", {"items": list(range(CROWD))}).result(PATIENCE)

    assert (result["calls"], result["starts"]) == (list(range(CROWD)), CROWD)
    assert result["threads"] < 32
    assert result["files"] < 64


def test_a_node_that_blocks_the_loop_is_named_once_and_keeps_its_lease(shared, tmp_path):
    run = shared.client.submit("block", {"ledger": str(tmp_path)})

    assert (run.result(PATIENCE)["_status"], Ledger(tmp_path).count("block")) == ("done", 1)
    [line] = [line for line in shared.processes[1].output().splitlines() if f"'block' of run {run.id!r}" in line]
    number = Path(__file__).read_text().splitlines().index("        time.sleep(1.5 * LEASE)") + 1
    assert f"has blocked the event loop for over 1 s ({__file__}, line {number})" in line


def test_explain_points_to_a_blocked_loop_when_a_run_stays_queued_beside_free_slots(shared, tmp_path):
    ledger = Ledger(tmp_path)
    shared.client.submit("hog", {"ledger": str(ledger)})
    ledger.wait_for_call("plain")
    run = shared.client.submit("quick")

    wait_for(lambda: "event loop is blocked" in finding(run, "queued").remedy)

    ledger.open("plain")
    assert run.result(PATIENCE)["_status"] == "done"


def test_plain_nodes_wait_for_a_thread_and_hold_up_no_async_node(shared, tmp_path):
    ledger, submit = Ledger(tmp_path), shared.client.submit
    running = [submit("plain", {"ledger": str(ledger)}) for _ in range(THREADS)]
    ledger.wait_for_call("plain", THREADS)
    cancelled, waiting = (submit("plain", {"ledger": str(ledger)}) for _ in range(2))
    shared.processes[1].wait_for_line("waits for a thread")

    assert submit("quick").result(PATIENCE)["value"] == 1
    next(event for event in cancelled.events() if event.type == "node_start")
    cancelled.cancel()
    wait_for(lambda: shared.client.workers().workers[0].busy == THREADS + 1, "the cancelled node to free its slot")
    assert ledger.count("plain") == THREADS

    ledger.open("plain")
    assert {run.result(PATIENCE)["_status"] for run in [*running, waiting]} == {"done"}
    assert ledger.count("plain") == THREADS + 1


def test_the_timeout_of_a_plain_node_starts_once_it_has_a_thread(shared, tmp_path):
    ledger, submit = Ledger(tmp_path), shared.client.submit
    running = [submit("plain", {"ledger": str(ledger)}) for _ in range(THREADS)]
    ledger.wait_for_call("plain", THREADS)
    prompt, slow = (submit("timed", {"seconds": seconds}) for seconds in (0, 2 * TIMEOUT))
    wait_for(lambda: shared.client.workers().workers[0].busy == THREADS + 2, "both to be claimed")
    time.sleep(1.2 * TIMEOUT)

    ledger.open("plain")

    assert {run.result(PATIENCE)["_status"] for run in [*running, prompt]} == {"done"}
    [start] = [event for event in prompt.events() if event.type == "node_start"]
    assert start.worker == shared.client.workers().workers[0].id
    ends = [event for event in slow.events() if event.type in ("node_start", "node_error")]
    assert [event.type for event in ends] == ["node_start", "node_error"]
    assert "TimeoutError" in ends[1].error


def test_only_plain_nodes_with_a_timeout_report_their_start_themselves():
    inner = Graph("inner").map("items", abs, over="numbers", key="sizes", timeout=1).edge(START, "items")
    graph = Graph("outer").node("async", quick, timeout=1).node("untimed", timed).node("inner", inner)
    graph.ask("ask", "Go on?", key="answer", timeout=1).edge(START, "async", "untimed", "inner", "ask")

    assert Coroutines(THREADS).deferred(program_of(graph)) == {"items"}


def test_an_async_node_is_cancelled_once_and_may_await_its_clean_up(shared, tmp_path):
    run = shared.client.submit("tidy", {"ledger": str(tmp_path)})
    Ledger(tmp_path).wait_for_call("began")

    run.cancel()

    Ledger(tmp_path).wait_for_call("tidied")
