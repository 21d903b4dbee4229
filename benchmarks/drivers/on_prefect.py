"""Prefect, on the server that the environment names: a flow a run, and a task a node, on threads of this process."""

from concurrent.futures import ThreadPoolExecutor

from prefect import flow, task
from prefect.task_runners import ThreadPoolTaskRunner

from benchmarks.drivers.serving import serve
from benchmarks.work import State, Workload, node

RUNS_AT_ONCE = 20

run_node = task(node, persist_result=True)


@flow(task_runner=ThreadPoolTaskRunner(max_workers=16), persist_result=True)
def run_waves(workload: Workload) -> State:
    state, before, payload = {}, 0, workload.payload()  # too large for a flow's parameter
    for wave in workload.waves:
        if len(wave) == 1:
            state |= run_node(wave[0], before, payload)
        else:
            for future in [run_node.submit(name, before, payload) for name in wave]:
                state |= future.result()
        before = state[wave[-1]]
    return state


def run(workload: Workload) -> list[State]:
    with ThreadPoolExecutor(RUNS_AT_ONCE) as threads:
        return list(threads.map(run_waves, [workload] * workload.runs))


if __name__ == "__main__":
    serve(run, "prefect")
