"""Temporal: a workflow a run, and an async activity a node.

Arguments: `driver` or `worker`, the server's address, and the start-to-close and heartbeat timeouts (0 for none).
"""

import asyncio
import sys
import threading
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.drivers.serving import serve
from benchmarks.work import State, Workload, node

QUEUE = "nodes"


@activity.defn
async def run_node(name: str, before: int, payload: str) -> State:
    return node(name, before, payload)


@workflow.defn
class Waves:
    @workflow.run
    async def run(self, waves: list[list[str]], payload: str, start_to_close: float, heartbeat: float) -> State:
        timeouts = {
            "start_to_close_timeout": timedelta(seconds=start_to_close),
            "heartbeat_timeout": timedelta(seconds=heartbeat) or None,
        }
        state, before = {}, 0
        for wave in waves:
            started = [workflow.execute_activity(run_node, args=[name, before, payload], **timeouts) for name in wave]
            for output in await asyncio.gather(*started):
                state |= output
            before = state[wave[-1]]
        return state


def drive(address: str, start_to_close: float, heartbeat: float) -> None:
    loop = asyncio.new_event_loop()
    client = loop.run_until_complete(Client.connect(address))
    threading.Thread(target=loop.run_forever, daemon=True).start()

    async def run(workload: Workload) -> list[State]:
        args = [workload.waves, workload.payload(), start_to_close, heartbeat]
        ids = [uuid4().hex for _ in range(workload.runs)]
        return await asyncio.gather(
            *(client.execute_workflow(Waves.run, args=args, id=id, task_queue=QUEUE) for id in ids)
        )

    serve(lambda workload: asyncio.run_coroutine_threadsafe(run(workload), loop).result(), "temporalio")


async def work(address: str, _start_to_close: float, heartbeat: float) -> None:
    # A workflow waits this long for the dead worker that had it cached. The default of 10 s would hide the heartbeat.
    sticky = {"sticky_queue_schedule_to_start_timeout": timedelta(seconds=heartbeat)} if heartbeat else {}
    client, runner = await Client.connect(address), UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue=QUEUE, workflows=[Waves], activities=[run_node], workflow_runner=runner, **sticky
    ):
        print("serves", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    role, address, *timeouts = sys.argv[1:]
    if role == "worker":
        asyncio.run(work(address, *map(float, timeouts)))
    else:
        drive(address, *map(float, timeouts))
