"""wavegraph's `Runner`. Arguments: `sync` or `async`, for the nodes, and Postgres's URL if there is to be one."""

import asyncio
import sys

from benchmarks.drivers.serving import serve
from benchmarks.work import Workload
from benchmarks.workloads import async_node, graph_of, sync_node
from wavegraph import Runner
from wavegraph.checkpoints import PostgresCheckpointer


def main(nodes: str, url: str = "") -> None:
    checkpointer = PostgresCheckpointer(url) if url else None
    loop, graphs = asyncio.new_event_loop(), {}

    async def run(workload: Workload) -> list[dict]:
        if workload.name not in graphs:
            graphs[workload.name] = graph_of(workload, async_node if nodes == "async" else sync_node)
        graph = graphs[workload.name]
        return await asyncio.gather(*(Runner.arun_graph(graph, {}, checkpointer) for _ in range(workload.runs)))

    serve(lambda workload: loop.run_until_complete(run(workload)), "wavegraph", *(["psycopg"] if url else []))


if __name__ == "__main__":
    main(*sys.argv[1:])
