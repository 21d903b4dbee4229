"""Threads, loops, contexts and stopping in one process, under `Graph.run` and under `Runner`."""

import asyncio
import contextvars
import gc
import signal
import sys
import threading
import weakref
from concurrent.futures import Future
from contextlib import suppress

import pytest
from pydantic import BaseModel, model_validator

from tests.behaviour.sketches import CASES, Sketch
from tests.support.processes import Process
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, Limit, Runner, StateCollision, WavegraphWarning, engine
from wavegraph.local.driver import Driver
from wavegraph.nodes import threads, visit
from wavegraph.nodes.context import Stopped
from wavegraph.nodes.threads import in_thread


def awaited(graph, state=None):
    return asyncio.run(Runner.arun_graph(graph, state))


@pytest.fixture(params=[Graph.run, awaited], ids=["run", "awaited"])
def run(request):
    return request.param


def chain(*bodies, **options):
    graph, before = Graph("chain"), START
    for index, body in enumerate(bodies):
        graph.node(f"n{index}", body, **options).edge(before, before := f"n{index}")
    return graph


@pytest.mark.parametrize("name", CASES)
def test_a_case_ends_the_same_when_it_is_awaited(name):
    def ending(call):
        try:
            return call(Sketch.of(CASES[name]).graph(name)) | {"_run_id": "", "_ms": 0}
        except StateCollision as error:
            return str(error)

    assert ending(awaited) == ending(Graph.run)


def test_a_plugin_stays_on_the_callers_thread():
    seen = set()

    chain(None, None).run(plugins=[lambda event: seen.add(threading.current_thread())])

    assert seen == {threading.current_thread()}


def test_neither_the_inputs_validators_nor_a_step_runs_on_the_callers_loop(monkeypatch):
    seen, step = [], engine.step

    class Model(BaseModel):
        @model_validator(mode="after")
        def looks(self):
            seen.append(threading.current_thread())
            return self

    async def on_loop(state):
        return None

    monkeypatch.setattr(engine, "step", lambda *a, **k: seen.append(threading.current_thread()) or step(*a, **k))
    awaited(Graph("typed", state=Model).node("a").edge(START, "a"))
    awaited(chain(on_loop, on_loop))
    awaited(chain(None))

    assert len(seen) > 10 and threading.current_thread() not in seen


def test_a_step_that_is_held_up_holds_up_no_other_run(monkeypatch):
    held, other_is_done, step = threading.Event(), threading.Event(), engine.step

    def slow_step(topology, *args, **kwargs):
        if topology.name == "slow":
            held.set()
            assert other_is_done.wait(PATIENCE)
        return step(topology, *args, **kwargs)

    monkeypatch.setattr(engine, "step", slow_step)
    slow = in_thread(Graph("slow").node("a").edge(START, "a").run)
    assert held.wait(PATIENCE)

    assert chain(None, None).run()["_status"] == "done"
    other_is_done.set()
    assert slow.result(PATIENCE)["_status"] == "done"


def test_a_run_that_is_left_on_its_loop_is_stopped_at_exit(tmp_path):
    script = """
import asyncio, threading
from tests.support.waiting import wait_for
from wavegraph import START, Graph, Runner

def looks(state, ctx):
    running.set()
    wait_for(lambda: ctx.cancelled)
    print("it was told")

running, loop = threading.Event(), asyncio.new_event_loop()
task = loop.create_task(Runner.arun_graph(Graph("g").node("a", looks).edge(START, "a")))
loop.run_until_complete(asyncio.to_thread(running.wait))
"""
    process = Process([sys.executable, "-c", script], tmp_path / "log")
    try:
        assert (process.wait(), process.output().splitlines()[0]) == (0, "it was told")
    finally:
        process.kill()


def test_an_interrupt_ends_the_wait_once_the_nodes_are_told():
    contexts, interrupted = [], threading.Event()

    def looks(state, ctx):
        contexts.append(ctx)
        # Python can miss a signal that comes just as it begins to wait, so there may have to be another.
        wait_for(lambda: interrupted.is_set() or signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1))
        wait_for(lambda: ctx.cancelled)

    def interrupt(*_):
        if not interrupted.is_set():
            interrupted.set()
            raise KeyboardInterrupt

    usual = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            chain(looks).run()
        assert contexts[0].cancelled
    finally:
        signal.signal(signal.SIGUSR1, usual)


def test_a_node_that_is_stopped_before_it_has_a_thread_never_starts(monkeypatch):
    held, started = [], []
    monkeypatch.setattr(visit, "in_thread", lambda job: held.append(job) or Future())

    assert chain(started.append).run(deadline=0.2)["_status"] == "failed"
    [job] = held
    with pytest.raises(Stopped):
        job()

    assert started == []


def test_a_step_is_journalled_though_no_other_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    def body(state, ctx):
        monkeypatch.setattr(threading.Thread, "start", refuse)
        return {"value": ctx.step("step", int, 3)}

    monkeypatch.setattr(threads, "_POOL", threads.ThreadPool())

    assert chain(body).run()["value"] == 3


def test_a_second_cancel_does_not_cut_the_grace_short(monkeypatch):
    running, winding_down, wind_down = threading.Event(), threading.Event(), Driver._save_last_results
    monkeypatch.setattr(Driver, "_save_last_results", lambda self: winding_down.set() or wind_down(self))

    async def main():
        task = asyncio.create_task(Runner.arun_graph(chain(lambda state: running.set() or winding_down.wait(PATIENCE))))
        await asyncio.to_thread(running.wait, PATIENCE)
        while task.cancel():
            await asyncio.sleep(0)

    asyncio.run(main())

    assert winding_down.wait(PATIENCE)


def test_no_node_sees_what_another_put_in_its_context(run):
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("the caller's")

    def plain(state, ctx):
        seen.append(variable.set("a node's").old_value)
        ctx.step("step", int)

    async def on_loop(state):
        seen.append(variable.set("a node's").old_value)

    run(chain(plain, plain, on_loop, on_loop, plain))

    assert seen == ["the caller's"] * 5


def test_a_sibling_moves_on_while_a_node_holds_its_thread(run):
    reached = threading.Event()
    graph = Graph("g").node("waits", lambda state: {"saw": reached.wait(PATIENCE)}).edge(START, "waits", "inner")
    graph.node("inner", chain(None, None, lambda state: reached.set()))

    assert run(graph)["saw"] is True


def test_a_step_is_journalled_while_its_node_blocks_the_loop(run):
    async def quick(state):
        return None

    async def blocks(state, ctx):
        for number in range(5):
            await asyncio.sleep(0)
            ctx.step(str(number), int)
        return {"done": True}

    assert run(Graph("g").node("a", quick).node("b", blocks).edge(START, "a", "b"))["done"] is True


def test_a_node_that_overflows_its_stack_in_a_report_fails_alone(run):
    def descend(state, ctx):
        ctx.emit(0)
        descend(state, ctx)

    assert run(chain(descend))["errors"]["n0"].startswith("RecursionError")


def test_timers_go_off_in_turn_though_a_later_one_was_set_first(run):
    def flaky(state, ctx):
        if ctx.attempt < 3:
            raise OSError
        wait_for(lambda: ctx.cancelled)

    inner = chain(flaky, retries=2, backoff=0.01, timeout=0.2)
    graph = Graph("g").node("first", timeout=PATIENCE * 100).node("then", inner).edge(START, "first")

    assert "TimeoutError" in run(graph.edge("first", "then"))["errors"]["then"]


def test_the_warning_of_a_pause_without_a_checkpoint_names_the_callers_line():
    graph = Graph("g").ask("ask", "?", key="ok").edge(START, "ask")

    async def main():
        await Runner.arun_graph(graph)

    with pytest.warns(WavegraphWarning, match="cannot be resumed") as caught:
        graph.run()
        asyncio.run(main())

    assert [warning.filename for warning in caught if warning.category is WavegraphWarning] == [__file__] * 2


def test_a_deadline_ends_it():
    result = chain(lambda state, ctx: wait_for(lambda: ctx.cancelled) and None).run(deadline=0.05)

    assert result["errors"] == {"_graph": "deadline=0.05 reached"}


def test_runs_that_wait_for_each_others_permit_all_get_through():
    async def body(state):
        return None

    graph = chain(body, body, limit=Limit("one-at-a-time", concurrent=1))

    async def main():
        return await asyncio.gather(*(Runner.arun_graph(graph) for _ in range(10)))

    assert [result["_path"] for result in asyncio.run(main())] == [["n0", "n1"]] * 10


def test_no_message_is_lost_however_the_threads_interleave(run):
    def plain(item, ctx):
        ctx.emit(item)
        return ctx.step("step", int, item)

    async def on_loop(item, ctx):
        return await ctx.astep("step", int, item)

    graph = Graph("g").edge(START, "plain", "on_loop")
    graph.map("plain", plain, over="items", key="a", concurrency=3)
    graph.map("on_loop", on_loop, over="items", key="b", concurrency=3)
    items, usual = list(range(300)), sys.getswitchinterval()

    sys.setswitchinterval(1e-6)
    try:
        result = run(graph, {"items": items})
    finally:
        sys.setswitchinterval(usual)

    assert result["a"] == result["b"] == items


def test_what_a_step_raises_reaches_the_caller_and_stops_the_nodes(run, monkeypatch):
    running, told = threading.Event(), threading.Event()

    def looks(state, ctx):
        running.set()
        wait_for(lambda: ctx.cancelled)
        told.set()

    def breaks(state):
        running.wait(PATIENCE)
        monkeypatch.setattr(engine, "step", lambda *_, **__: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        run(Graph("g").node("a", looks).node("b", breaks).edge(START, "a", "b"))

    assert told.wait(PATIENCE)


@pytest.mark.parametrize("how", ["cancel", "shutdown"])
def test_a_cancelled_caller_starts_nothing_more_and_leaves_nothing_running(how):
    running, unwound = [], []

    async def waits(state):
        running.append("a")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            unwound.append("a")

    def looks(state, ctx):
        running.append("b")
        wait_for(lambda: ctx.cancelled)
        unwound.append("b")

    graph = Graph("g").node("a", waits, retries=1, backoff=0, timeout=PATIENCE).node("b", looks).edge(START, "a", "b")
    before = set(threading.enumerate())

    async def main():
        task = asyncio.create_task(Runner.arun_graph(graph))
        await asyncio.to_thread(wait_for, lambda: len(running) == 2)
        if how == "cancel":
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert task.cancelled() and asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    wait_for(lambda: set(threading.enumerate()) <= before, "the threads to end")

    assert sorted(running) == sorted(unwound) == ["a", "b"]


def test_a_run_that_is_over_holds_nothing_until_a_collection(run):
    class Client:
        pass

    async def on_loop(state):
        return None

    alive = weakref.ref(client := Client())
    gc.disable()
    try:
        run(chain(None, on_loop, None, timeout=PATIENCE), {"_client": client}).clear()
        del client
        wait_for(lambda: alive() is None, "the private value to be freed", patience=10)
    finally:
        gc.enable()
