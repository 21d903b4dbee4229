"""A stream has no gap and no repeat, however its reader leaves, and leaves nothing running."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import aclosing, suppress

import pytest

from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, CheckpointError, Graph, InvalidInput, Runner, StateCollision
from wavegraph.checkpoints import MemoryCheckpointer


@pytest.fixture
def store():
    return MemoryCheckpointer()


def started(graph, store):
    return Runner.arun_graph_streamed(graph, {}, store, "t")


def resumed(graph, store, *answer, **options):
    return Runner.arun_graph_from_checkpoint_streamed(store, "t", *answer, graph=graph, **options)


async def read(stream):
    return [event async for event in stream]


def assert_gapless(events):
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


def single(node, **options):
    return Graph("single").node("a", node, **options).edge(START, "a")


def chain(calls):
    def work(state, ctx):
        calls[ctx.node] += 1
        ctx.emit(ctx.node * 100)
        return {ctx.node: ctx.node * 200}

    return Graph("chain").node("a", work).node("b", work).node("c", work).edge(START, "a", "b").edge("a", "c")


def test_an_event_arrives_while_its_node_runs():
    seen = asyncio.Event()

    async def talk(state, ctx):
        ctx.emit("hello")
        await seen.wait()

    async def main():
        async for event in Runner.arun_graph_streamed(single(talk), {}):
            if event.type == "node_stream":
                seen.set()
        return event.status

    assert asyncio.run(main()) == "done"


@pytest.mark.parametrize("stride", [1, 2, 5])
def test_a_reader_who_breaks_off_again_and_again_gets_each_event_once(store, stride):
    calls, events = Counter(), []
    graph = chain(calls)

    async def main():
        while not events or events[-1].type != "graph_end":
            async for event in resumed(graph, store) if events else started(graph, store):
                events.append(event)
                if event.seq % stride == 0:
                    break
        assert await read(resumed(graph, store)) == []

    asyncio.run(main())

    assert_gapless(events)
    assert events[-1].state == {name: name * 200 for name in "abc"}
    assert {event.data for event in events if event.type == "node_stream"} == {name * 100 for name in "abc"}
    assert calls == Counter(event.node for event in events if event.type == "node_start")
    assert sorted(event.node for event in events if event.type == "node_end") == ["a", "b", "c"]


def test_a_reader_may_answer_from_inside_its_loop(store):
    graph, events = Graph("g").ask("ask", "?", key="ok").edge(START, "ask"), []

    async def main():
        async for event in started(graph, store):
            events.append(event)
            if event.type == "graph_end":
                events.extend(await read(resumed(graph, store, True)))

    asyncio.run(main())

    assert_gapless(events)
    assert [event.status for event in events if event.type == "graph_end"] == ["paused", "done"]


def test_noting_a_readers_place_does_not_beat_an_answer(store):
    graph = Graph("g").ask("ask", "?", key="ok").edge(START, "ask")
    loaded, closed = threading.Event(), threading.Event()

    class Slow:
        save = store.save

        def load(self, thread_id):
            stored = store.load(thread_id)
            loaded.set()
            closed.wait(PATIENCE)
            return stored

    async def main():
        async for event in started(graph, store):
            if event.type == "graph_end":
                answer = asyncio.create_task(Runner.arun_graph_from_checkpoint(Slow(), "t", 1, graph=graph))
                await asyncio.to_thread(loaded.wait)
        closed.set()
        return await answer

    assert asyncio.run(main())["ok"] == 1


def test_a_failure_is_read_to_its_end_before_it_gets_another_turn(store):
    graph = single(lambda state: 1 / 0)

    async def main():
        async with aclosing(started(graph, store)) as stream:
            first = await anext(stream)
            await asyncio.to_thread(wait_for, lambda: json.loads(store.load("t").text)["status"] == "failed")
        return [first, *await read(resumed(graph, store))], await read(resumed(graph, store))

    once, again = asyncio.run(main())

    assert_gapless(once + again)
    assert [sum(event.type == "node_error" for event in events) for events in (once, again)] == [1, 1]


def test_a_collision_is_raised_after_its_events(store):
    graph = single(lambda state: {"k": 1}).node("b", lambda state: {"k": 2}).edge(START, "b")
    events = []

    async def main():
        async for event in started(graph, store):
            events.append(event)

    with pytest.raises(StateCollision):
        asyncio.run(main())
    assert events[-1].status == "failed"


def test_no_event_is_shown_unless_it_was_saved(store):
    events = []

    class Failing:
        load = store.load

        def save(self, thread_id, text, expected):
            if expected:
                raise CheckpointError("the disk is full")
            return store.save(thread_id, text, expected)

    async def main():
        graph = chain(Counter())
        with pytest.raises(CheckpointError, match="full"):
            async for event in started(graph, Failing()):
                events.append(event)
        events.extend(await read(resumed(graph, store, after=events[-1].seq)))

    asyncio.run(main())

    assert_gapless(events)
    assert events[-1].status == "done"


@pytest.mark.parametrize("how", ["stream", "result", "shutdown"])
def test_a_cancelled_caller_leaves_nothing_running_and_a_run_that_resumes(store, how):
    running, unwound, is_first = [], [], True

    async def waits(state):
        running.append("a")
        try:
            await asyncio.sleep(PATIENCE * is_first)
        finally:
            await asyncio.sleep(0)
            unwound.append("a")

    def looks(state, ctx):
        running.append("b")
        wait_for(lambda: ctx.cancelled or not is_first)
        unwound.append("b")
        return {"b": "cut short" if is_first else "whole"}

    graph = single(waits, on_error="undo").node("b", looks).node("undo").edge(START, "b")
    before = set(threading.enumerate())

    async def main():
        call = read(started(graph, store)) if how == "stream" else Runner.arun_graph(graph, {}, store, "t")
        task = asyncio.create_task(call)
        await asyncio.to_thread(wait_for, lambda: len(running) == 2)
        if how != "shutdown":
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert asyncio.all_tasks() == {asyncio.current_task()}
            assert "a" in unwound

    asyncio.run(main())
    wait_for(lambda: set(threading.enumerate()) <= before, "the threads to end")
    is_first = False
    result = asyncio.run(Runner.arun_graph_from_checkpoint(store, "t", graph=graph))

    assert (result["_path"], result["errors"], result["b"]) == (["a", "b"], {}, "whole")


def test_a_node_that_outruns_the_reader_is_held_up(store):
    emitted, leads = [0], []

    def flood(state, ctx):
        for emitted[0] in range(3000):
            ctx.emit(emitted[0])

    async def main():
        async for event in started(single(flood), store):
            if event.type == "node_stream":
                leads.append(emitted[0] - event.data)
                await asyncio.sleep(0.1 if event.data % 1000 == 0 else 0)

    asyncio.run(main())

    assert len(leads) == 3000
    assert max(leads) < 1024


def test_a_full_stream_does_not_deadlock_with_a_node_that_blocks_the_loop(store):
    async def flood(state, ctx):
        for lap in range(3):
            for number in range(300):
                ctx.emit(number)
            ctx.step(f"lap {lap}", int)

    assert_gapless(asyncio.run(read(started(single(flood), store))))


def read_and_leave(url, count, how):
    async def main():
        async for event in started(chain(Counter()), url):
            print(event.seq, flush=True)
            if event.seq == count:
                if how == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                break

    asyncio.run(main())


@pytest.mark.parametrize("how", ["kill", "break"])
def test_a_stream_goes_on_in_another_process(url_of, how):
    url, graph = url_of("file"), chain(Counter())
    script = f"from {__name__} import read_and_leave; read_and_leave({url!r}, 6, {how!r})"
    child = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert (child.stdout.split(), child.stderr) == (list("123456"), "")

    events = asyncio.run(read(resumed(graph, url, after=6 if how == "kill" else None)))

    assert [event.seq for event in events] == list(range(7, events[-1].seq + 1))
    assert events[-1].status == "done"
    with pytest.raises(InvalidInput, match="are not kept"):
        asyncio.run(read(resumed(graph, url, after=6)))
