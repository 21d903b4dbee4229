"""One graph for each pool, so that a single fault tests both: first, then a, b and c together, then last.

Each node sets its name to the number of the start that finished. The input's "do" says what a start does first:
{"b": "wait"} for every start of b, and {"b1": "wait"} for only its first.
"""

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
    ledger = Ledger.of(state)
    start = ledger.note(ctx.node)
    ledger.note("hooks", hooked == [os.getpid()])
    name = f"{ctx.node}{start}"
    match state["do"].get(name) or state["do"].get(ctx.node):
        case "wait":
            wait_for(lambda: ledger.is_open(name) or ledger.is_open("all"), f"the gate {name}", patience=300)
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


def _graph(name):
    graph = Graph(name).edge(START, "first").edge("first", "a", "b", "c")
    for node in NODES:
        graph.node(node, act, **{"b": {"on_error": "rescue"}}.get(node, {}))
    return graph.node("rescue", act).edge("a", "last").edge("b", "last").edge("c", "last")


prefork, threads = _graph("prefork"), _graph("threads")
timed_prefork, timed_threads = (
    Graph(f"timed_{pool}").node("b", act, timeout=TIMEOUT).edge(START, "b") for pool in ("prefork", "threads")
)
