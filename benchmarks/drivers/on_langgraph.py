"""LangGraph. Arguments: `sync` or `async`, for the nodes, and Postgres's URL if there is to be one."""

import asyncio
import operator
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, TypedDict
from uuid import uuid4

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from benchmarks.drivers.serving import Run, serve
from benchmarks.work import State, Workload, node

POOL = {"min_size": 20, "kwargs": {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}}
WIDEST_STATIC_WAVE = 3


class Outputs(TypedDict):
    outputs: Annotated[State, operator.or_]


def static(name: str, before: str, state: Outputs) -> Outputs:
    return {"outputs": node(name, state["outputs"].get(before, 0))}


def sent(arguments: tuple[str, int]) -> Outputs:
    return {"outputs": node(*arguments)}


def fan_out(target: str, wave: list[str], before: str) -> Callable:
    return lambda state: [Send(target, (name, state["outputs"].get(before, 0))) for name in wave]


def graph_of(workload: Workload, wrap: Callable[[Callable], Callable]) -> StateGraph:
    """A wide wave is one node and a `Send` for each name, which is how LangGraph fans out."""
    graph, sources, before = StateGraph(Outputs), [START], START
    for wave in workload.waves:
        if len(wave) > WIDEST_STATIC_WAVE:
            [source], targets = sources, wave[:1]
            graph.add_node(wave[0], wrap(sent))
            graph.add_conditional_edges(source, fan_out(wave[0], wave, before), targets)
        else:
            targets = wave
            for name in wave:
                graph.add_node(name, wrap(partial(static, name, before)))
                graph.add_edge(sources if sources[1:] else sources[0], name)
        sources, before = targets, wave[-1]
    return graph


class Graphs:
    """Compiled when first asked for. Each of the runs has a saver of its own, since a saver holds a lock."""

    def __init__(self, wrap: Callable[[Callable], Callable], saver: Callable[[], object] | None) -> None:
        self._wrap, self._saver, self._compiled = wrap, saver, {}

    def calls(self, workload: Workload, method: str) -> list[Callable]:
        if workload.name not in self._compiled:
            graph = graph_of(workload, self._wrap)
            self._compiled[workload.name] = [graph.compile(self._saver and self._saver()) for _ in range(workload.runs)]
        options = {"durability": "sync"} if self._saver else {}
        return [
            partial(getattr(graph, method), {"outputs": {}}, _config(), **options)
            for graph in self._compiled[workload.name]
        ]


def _config() -> dict:
    return {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 1000}


def with_sync_nodes(url: str) -> Run:
    saver = partial(PostgresSaver, ConnectionPool(url, open=True, **POOL)) if url else None
    if saver:
        saver().setup()
    graphs = Graphs(lambda body: body, saver)

    def run(workload: Workload) -> list[State]:
        with ThreadPoolExecutor(workload.runs) as threads:
            return [state["outputs"] for state in threads.map(operator.call, graphs.calls(workload, "invoke"))]

    return run


def with_async_nodes(url: str) -> Run:
    def awaited(body: Callable) -> Callable:
        async def call(state):
            return body(state)

        return call

    async def connect() -> Callable:
        pool = AsyncConnectionPool(url, open=False, **POOL)
        await pool.open()
        await AsyncPostgresSaver(pool).setup()
        return partial(AsyncPostgresSaver, pool)

    async def run(workload: Workload) -> list[State]:
        states = await asyncio.gather(*(call() for call in graphs.calls(workload, "ainvoke")))
        return [state["outputs"] for state in states]

    loop = asyncio.new_event_loop()
    graphs = Graphs(awaited, loop.run_until_complete(connect()) if url else None)
    return lambda workload: loop.run_until_complete(run(workload))


def main(nodes: str, url: str = "") -> None:
    run = with_async_nodes(url) if nodes == "async" else with_sync_nodes(url)
    serve(run, "langgraph", *(["langgraph-checkpoint-postgres", "psycopg"] if url else []))


if __name__ == "__main__":
    main(*sys.argv[1:])
