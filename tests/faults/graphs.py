"""One graph for each pool, so that a single fault tests all: first, then a, b and c together, then last.

Each node sets its name to the number of the start that finished. The input's "do" says what a start does first:
{"b": "wait"} for every start of b, and {"b1": "wait"} for only its first. On asyncio, b and last are async.
"""

import asyncio
import ctypes
import os
import signal
import subprocess
import time

from tests.support.ledger import Ledger
from tests.support.waiting import wait_for
from wavegraph import START, Graph, on_worker_start, request_human_input

SHORT_LEASE = 2
TIMEOUT = 2
NODES = ["first", "a", "b", "c", "last"]
WAVES = [["first"], ["a", "b", "c"], ["last"]]

hooked = []
on_worker_start(lambda: hooked.append(os.getpid()))


def act(state, ctx):
    return _end(ctx, *_begin(state, ctx))


async def act_async(state, ctx):
    """`act` on the asyncio pool. It waits on the loop, and blocks that for whatever else it is told to do."""
    ledger, start, action = _begin(state, ctx)
    if action == "wait":
        try:
            while not _is_open(ledger, ctx, start):
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            ledger.note("unwound")
            raise
    return _end(ctx, ledger, start, action)


def _is_open(ledger, ctx, start):
    return ledger.is_open(f"{ctx.node}{start}") or ledger.is_open("all")


def _begin(state, ctx):
    ledger = Ledger.of(state)
    start = ledger.note(ctx.node)
    ledger.note("hooks", hooked == [os.getpid()])
    return ledger, start, state["do"].get(f"{ctx.node}{start}") or state["do"].get(ctx.node)


def _end(ctx, ledger, start, action):
    match action:
        case "wait":
            wait_for(lambda: _is_open(ledger, ctx, start), f"the gate {ctx.node}{start}", patience=300)
        case "heed":
            wait_for(lambda: ctx.cancelled, "ctx.cancelled")
            ledger.note("heeded")
        case "spawn":
            with subprocess.Popen(["sleep", "300"]) as program:
                ledger.note("spawned", program.pid)
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "outlast":
            time.sleep(3 * SHORT_LEASE)
        case "hold the GIL":
            ctypes.PyDLL(None).sleep(3 * SHORT_LEASE)
        case "ask":
            request_human_input("Go on?")
    return {ctx.node: start, f"{ctx.node}_attempt": ctx.attempt}


def _graph(name, b=act):
    graph = Graph(name).edge(START, "first").edge("first", "a", "b", "c")
    for node in NODES:
        graph.node(node, b if node in ("b", "last") else act, **{"b": {"on_error": "rescue"}}.get(node, {}))
    return graph.node("rescue", act).edge("a", "last").edge("b", "last").edge("c", "last")


def _timed(pool, b=act):
    return Graph(f"timed_{pool}").node("b", b, timeout=TIMEOUT).edge(START, "b")


prefork, threads, on_asyncio = _graph("prefork"), _graph("threads"), _graph("asyncio", act_async)
timed_prefork, timed_threads, timed_asyncio = _timed("prefork"), _timed("threads"), _timed("asyncio", act_async)
