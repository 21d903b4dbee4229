"""The processes that a node starts behave as in a script: in one process and on both pools."""

import asyncio
import multiprocessing
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE
from wavegraph import END, START, Graph, Runner, on_worker_start
from wavegraph.nodes import hooks


def fork(state, ctx):
    """The parent gives its child's exit status. The child ends as `state["end"]` says."""
    if pid := os.fork():
        return {"status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}
    match state["end"]:
        case "raise":
            raise OSError("in the child")
        case "emit":
            ctx.emit("from the child")
        case "return":
            pass
        case code:
            sys.exit(code)
    return {"status": "the child's"}


async def fork_async(state, ctx):
    return fork(state, ctx)


async def fork_in_step(state, ctx):
    return await ctx.astep("fork", fork, state, ctx)


async def fork_in_task(state, ctx):
    """Its sibling is next in the loop's queue, and must not run in the child."""
    parent = os.getpid()

    async def sibling():
        if os.getpid() != parent:
            os._exit(99)

    return (await asyncio.gather(fork_async(state, ctx), sibling()))[0]


async def fork_in_thread(state, ctx):
    return await asyncio.to_thread(fork, state, ctx)


async def fork_in_executor(state, ctx):
    return await asyncio.get_running_loop().run_in_executor(None, fork, state, ctx)


async def idle(state):
    pass


def forking_router(state, ctx):
    return fork(state, ctx)["status"]


def hang(state):
    Ledger.of(state).note("hang")
    Ledger.of(state).pass_through("never")


def share_out(state):
    with multiprocessing.get_context(state["method"]).Pool(1) as pool:
        size = pool.apply(abs, [-3])
        pool.apply_async(hang, [state])  # so that leaving the block has to terminate it
        Ledger.of(state).wait_for_call("hang")
    return {"size": size}


def exit_codes(state):
    """Of a child that ends by itself, and of children that are terminated the moment they exist."""
    forking, codes = multiprocessing.get_context("fork"), []
    for target in [len, *[hang] * 5]:
        child = forking.Process(target=target, args=[state])
        child.start()
        if target is hang:
            child.terminate()
        child.join()
        codes.append(child.exitcode)
    return {"codes": codes}


async def offload(state):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        return {"size": await asyncio.get_running_loop().run_in_executor(executor, abs, -3)}


def alone(function):
    return Graph(function.__name__).node("only", function).edge(START, "only")


plain, awaited, stepped = map(alone, (fork, fork_async, fork_in_step))
spawning, threaded, executed = map(alone, (fork_in_task, fork_in_thread, fork_in_executor))
sharing, exiting, offloading = map(alone, (share_out, exit_codes, offload))
routing = Graph("routing").node("only", idle).edge(START, "only").router("only", forking_router, {3: END})


@pytest.fixture(scope="module", params=["one process", "prefork", "threads", "asyncio"])
def run(request, redis_server, tmp_path_factory):
    if request.param == "one process":
        yield lambda graph, state: graph.run(state)
        return
    with Cluster(redis_server.url, tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.coordinator(wait=False)
        cluster.worker(__name__, pool=request.param, concurrency=2)
        yield lambda graph, state: cluster.client.submit(graph, state).result(PATIENCE)


ENDS = [(None, 0), (3, 3), ("why", 1), ("return", 0), ("raise", 1), ("emit", 1)]


@pytest.mark.parametrize("graph", [plain, awaited, stepped, spawning, threaded, executed], ids=lambda graph: graph.name)
@pytest.mark.parametrize(("end", "status"), ENDS)
def test_a_forked_child_ends_where_the_nodes_code_does(run, graph, end, status):
    result = run(graph, {"end": end})

    assert (result["errors"], result.get("status")) == ({}, status)


@pytest.mark.parametrize("graph", [awaited, spawning, threaded], ids=lambda graph: graph.name)
@pytest.mark.parametrize(("end", "status"), ENDS)
def test_so_does_one_on_the_callers_loop(graph, end, status):
    result = asyncio.run(Runner.arun_graph(graph, {"end": end}))

    assert (result["errors"], result.get("status")) == ({}, status)


@pytest.mark.parametrize("hook", [fork, fork_async, fork_in_task, fork_in_executor])
@pytest.mark.parametrize(("end", "status"), [(3, 3), ("return", 0), ("raise", 1)])
def test_so_does_a_start_hooks(hook, end, status, monkeypatch):
    parent, statuses, decode = os.getpid(), [], os.waitstatus_to_exitcode
    monkeypatch.setattr(os, "waitstatus_to_exitcode", lambda code: statuses.append(decode(code)))
    monkeypatch.setattr(hooks, "_pending", [])
    on_worker_start(lambda: hook({"end": end}, None))

    try:
        hooks.StartHooks().start([])
    finally:
        if os.getpid() != parent:
            os._exit(99)

    assert statuses == [status]


def test_so_does_a_routers(run):
    result = run(routing, {"end": 3})

    assert (result["errors"], result["_status"]) == ({}, "done")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_node_may_use_a_multiprocessing_pool(run, ledger, method):
    result = run(sharing, {"method": method, "ledger": str(ledger)})

    assert (result["errors"], result.get("size")) == ({}, 3)


def test_a_child_exits_cleanly_and_cannot_miss_an_early_terminate(run, ledger):
    assert run(exiting, {"ledger": str(ledger)})["codes"] == [0, *[-signal.SIGTERM] * 5]


def test_an_async_node_may_use_a_process_pool_executor(run):
    assert run(offloading, {})["size"] == 3
