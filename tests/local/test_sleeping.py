"""Stopping a process in the middle of a sleep, and resuming from its checkpoint."""

import asyncio
import signal
import time

import pytest
import time_machine

from wavegraph import END, START, Graph, Runner
from wavegraph.checkpoints import MemoryCheckpointer

DAY = 86_400


def nap(state, ctx):
    ctx.sleep(DAY)
    return {"rested": True}


def in_a_node():
    return Graph("napper").node("nap", nap).edge(START, "nap")


def in_the_router_of_a_subgraph():
    graph = Graph("routed").node("inner", Graph("inner").node("a").edge(START, "a")).edge(START, "inner")
    return graph.router("inner", lambda state, ctx: ctx.sleep(DAY) or "end", {"end": END})


def interrupted(graph, path, events):
    """Run until Ctrl-C, which comes while the driver waits."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)

    def alarm(event):
        events.append(event)
        if event.type == "node_wait":
            signal.setitimer(signal.ITIMER_REAL, 0.05)

    try:
        with pytest.raises(KeyboardInterrupt):
            graph.run(checkpoint=path, plugins=[alarm])
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("build", [in_a_node, in_the_router_of_a_subgraph])
@pytest.mark.parametrize("late", [-0.2, DAY])
def test_after_ctrl_c_a_resume_sleeps_only_for_what_is_left(tmp_path, build, late):
    path, events = tmp_path / "run.json", []
    interrupted(build(), path, events)
    until = events[-1].until.timestamp()

    with time_machine.travel(until + late):
        assert build().run(checkpoint=path, plugins=[events.append])["_status"] == "done"

    [end] = [event for event in events if event.type == "node_wait_end"]
    assert end.time.timestamp() >= until - 0.001 and [event.type for event in events].count("node_wait") == 1


def test_a_runner_that_is_cancelled_in_a_sleep_stops_and_can_be_resumed():
    store, graph = MemoryCheckpointer(), in_a_node()

    async def cancel_when_asleep():
        asleep, loop = asyncio.Event(), asyncio.get_running_loop()
        plugins = [lambda event: event.type == "node_wait" and loop.call_soon_threadsafe(asleep.set)]
        task = asyncio.create_task(Runner.arun_graph(graph, None, store, "t", plugins=plugins))
        await asleep.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_when_asleep())

    with time_machine.travel(time.time() + DAY):
        assert asyncio.run(Runner.arun_graph(graph, None, store, "t"))["rested"] is True
