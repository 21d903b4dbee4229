"""The corners of the in-process driver."""

import asyncio
import signal
import sys
import threading
import tracemalloc
import weakref

import pytest

from tests.support.ledger import Ledger
from tests.support.processes import Process
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import END, START, Graph


def loop(body, laps):
    graph = Graph("loop", max_steps=laps).node("lap", body, max_visits=laps).edge(START, "lap")
    return graph.router("lap", lambda state, ctx: ctx.visit < laps, {True: "lap", False: END})


@pytest.mark.parametrize("saves", [False, True])
def test_a_long_loop_keeps_only_its_recent_states(saves, tmp_path):
    size, laps, held = 100_000, 100, []

    def lap(state, ctx):
        held.append(tracemalloc.get_traced_memory()[0])
        return {"text": f"{ctx.visit:>{size}}"}

    tracemalloc.start()
    try:
        result = loop(lap, laps).run({"kept": "k" * 100}, checkpoint=tmp_path / "c" if saves else None)
    finally:
        tracemalloc.stop()

    assert (result["kept"], int(result["text"])) == ("k" * 100, laps)
    assert max(held[60:]) - max(held[:40]) < size * 15


def test_a_long_loop_lets_go_of_old_private_values():
    class Client:
        pass

    alive, counts = weakref.WeakSet(), []

    def lap(state, ctx):
        alive.add(client := Client())
        counts.append(len(alive))
        return {"_client": client} | ({"_first": client} if ctx.visit == 1 else {})

    result = loop(lap, 300).run()

    assert isinstance(result["_first"], Client)
    assert max(counts) < 100


def test_pruning_spares_what_other_work_still_needs(tmp_path):
    inner = loop(lambda state, ctx: {"text": f"{ctx.visit:>100000}"}, 40)
    graph = Graph("outer").node("loop", inner).ask("ask", "?", key="ok").edge(START, "loop", "ask")
    graph.map("items", lambda item, state: item + state["text"], over="list", key="out", concurrency=1)
    graph.edge(START, "items")
    state = {"text": "t" * 100, "list": [f"{number:>40000}" for number in range(40)]}

    [question] = graph.run(state, checkpoint=tmp_path / "c")["_interrupts"]
    result = graph.run(checkpoint=tmp_path / "c", answers={question["id"]: 1})

    assert (int(result["text"]), result["out"]) == (40, [item + "t" * 100 for item in state["list"]])


def test_nodes_that_time_out_are_stopped():
    told, cancelled = threading.Event(), threading.Event()

    def plain(state, ctx):
        wait_for(lambda: ctx.cancelled)
        told.set()
        return {"late": True}

    async def waits(state):
        try:
            await asyncio.sleep(PATIENCE * 2)
        finally:
            cancelled.set()

    result = Graph("g").node("a", plain, timeout=1).node("b", waits, timeout=1).edge(START, "a", "b").run()

    assert told.wait(PATIENCE) and cancelled.wait(PATIENCE)
    assert "late" not in result
    assert [message.split(":")[0] for message in result["errors"].values()] == ["TimeoutError"] * 2


def test_a_timeout_may_be_longer_than_a_lock_can_wait():
    assert Graph("g").node("a", timeout=1e12).edge(START, "a").run()["_status"] == "done"


def note(state, ctx):
    Ledger.of(state).note(ctx.node)
    if ctx.node == "slow":
        Ledger.of(state).pass_through("gate")


interrupted = Graph("interrupted").node("quick", note).node("slow", note).edge(START, "quick").edge("quick", "slow")


def interrupt(call, ledger, folder):
    script = f"""
import asyncio, signal
from wavegraph import Runner
from {__name__} import interrupted as g
signal.signal(signal.SIGINT, signal.default_int_handler)
state, folder = {{"ledger": {str(ledger)!r}}}, {str(folder)!r}
{call}
"""
    process = Process([sys.executable, "-c", script], folder / "log")
    try:
        ledger.wait_for_call("slow")
        process.signal_group(signal.SIGINT)
        assert process.wait() == -signal.SIGINT, process.output()
    finally:
        process.kill()


@pytest.mark.parametrize("call", ["g.run(state)", "asyncio.run(Runner.arun_graph(g, state))"])
def test_ctrl_c_does_not_wait_for_a_node(call, ledger, tmp_path):
    interrupt(call, ledger, tmp_path)

    assert (ledger.count("quick"), ledger.count("slow")) == (1, 1)


def test_ctrl_c_is_heard_though_the_signal_reaches_another_thread(ledger, tmp_path):
    only_other_threads = """
import threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
try:
    g.run(state)
finally:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
"""
    interrupt(only_other_threads, ledger, tmp_path)

    assert (ledger.count("quick"), ledger.count("slow")) == (1, 1)


@pytest.mark.parametrize(
    "call",
    ["g.run(state, checkpoint=f'{folder}/t.json')", "asyncio.run(Runner.arun_graph(g, state, f'file:{folder}', 't'))"],
)
def test_ctrl_c_leaves_a_checkpoint(call, ledger, tmp_path):
    interrupt(call, ledger, tmp_path)
    ledger.open("gate")

    assert interrupted.run(checkpoint=tmp_path / "t.json")["_status"] == "done"
    assert (ledger.count("quick"), ledger.count("slow")) == (1, 2)
