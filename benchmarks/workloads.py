"""The work that is measured, and the graphs that do it. A worker serves this module."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from benchmarks.work import VICTIM, State, Workload, node
from wavegraph import START, Graph

CHAIN = Workload("chain", "a 50-wave chain", [[f"n{index}"] for index in range(50)])
WIDE = Workload("wide", "a 1,000-wide wave", [["split"], [f"n{index}" for index in range(1000)], ["join"]])
MANY = Workload("many", "200 six-node runs at once", [["plan"], ["a", "b", "c"], ["edit"], ["review"]], runs=200)
HEAVY = replace(CHAIN, name="heavy", title="the chain, carrying 1 MB", payload_bytes=1_000_000)
HUNDRED = replace(MANY, title="100 six-node runs at once", runs=100)
KILLED = Workload("killed", "a run whose worker is killed", [["before"], [VICTIM], ["after"]])
WORKLOADS = [CHAIN, WIDE, MANY, HEAVY]


def sync_node(name: str, before: str, state: dict) -> State:
    return node(name, state.get(before, 0), state.get("payload", ""))


async def async_node(name: str, before: str, state: dict) -> State:
    return sync_node(name, before, state)


def graph_of(workload: Workload, body: Callable = sync_node) -> Graph:
    graph, before = Graph(workload.name, max_steps=len(workload.waves)), [START]
    for wave in workload.waves:
        for name in wave:
            graph.node(name, partial(body, name, before[-1]))
        for source in before:
            graph.edge(source, *wave)
        before = wave
    return graph


chain, wide, many, heavy, killed = map(graph_of, [*WORKLOADS, KILLED])
small_chain, small_wide, small_many, small_heavy = (graph_of(workload.small()) for workload in WORKLOADS)
