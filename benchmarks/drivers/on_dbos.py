"""DBOS: a workflow a run, in the driver, which queues a workflow a node for the worker.

Arguments: `driver` or `worker`, Postgres's URL, and the seconds between polls.
"""

import sys
import threading

from dbos import DBOS

from benchmarks.drivers.serving import serve
from benchmarks.work import State, Workload, node

QUEUE = "nodes"


@DBOS.workflow()
def run_node(name: str, before: int, payload: str) -> State:
    """With no step inside, so that its output is stored once."""
    return node(name, before, payload)


@DBOS.workflow()
def run_waves(waves: list[list[str]], payload: str, poll: float) -> State:
    state, before = {}, 0
    for wave in waves:
        for handle in [DBOS.enqueue_workflow(QUEUE, run_node, name, before, payload) for name in wave]:
            state |= handle.get_result(polling_interval_sec=poll)
        before = state[wave[-1]]
    return state


def main(role: str, url: str, poll: float) -> None:
    def run(workload: Workload) -> list[State]:
        runs = [DBOS.start_workflow(run_waves, workload.waves, workload.payload(), poll) for _ in range(workload.runs)]
        return [each.get_result() for each in runs]

    names = {"name": "bench", "application_version": "1", "executor_id": role}
    DBOS(config={**names, "system_database_url": url, "enable_otlp": False, "log_level": "WARNING"})
    DBOS.listen_queues([QUEUE] if role == "worker" else [])
    DBOS.launch()
    if role == "worker":
        print("serves", flush=True)
        threading.Event().wait()
    else:
        DBOS.register_queue(QUEUE, polling_interval_sec=poll)
        serve(run, "dbos")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
