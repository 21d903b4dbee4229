"""Restate: an invocation a run, and a call of another service a node, which goes through the server to any worker.

A worker is an ASGI server with `app`. The driver takes the URLs of the ingress, the admin API and that worker.
"""

import asyncio
import sys
import threading

import aiohttp
import restate

from benchmarks.drivers.serving import serve
from benchmarks.work import State, Workload, node

nodes, runs = restate.Service("nodes"), restate.Service("runs")


@nodes.handler()
async def run_node(_: restate.Context, call: dict) -> dict:
    return node(**call)


@runs.handler()
async def run_waves(ctx: restate.Context, waves: list) -> dict:
    state, before = {}, 0
    for wave in waves:
        calls = [ctx.service_call(run_node, {"name": name, "before": before}) for name in wave]
        for call in calls:
            state |= await call
        before = state[wave[-1]]
    return state


app = restate.app([nodes, runs])


def drive(ingress: str, admin: str, worker: str) -> None:
    async def connect() -> aiohttp.ClientSession:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)

    async def post(url: str, body: object) -> State:
        async with session.post(url, json=body) as response:
            return await response.json()

    async def run(workload: Workload) -> list[State]:
        return await asyncio.gather(*(post(f"{ingress}/runs/run_waves", workload.waves) for _ in range(workload.runs)))

    loop = asyncio.new_event_loop()
    session = loop.run_until_complete(connect())
    loop.run_until_complete(post(f"{admin}/deployments", {"uri": worker}))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    serve(lambda workload: asyncio.run_coroutine_threadsafe(run(workload), loop).result(), "restate-sdk", "granian")


if __name__ == "__main__":
    drive(*sys.argv[1:])
