"""Start hooks that name their queues."""

import pytest

from tests.support.waiting import PATIENCE
from wavegraph import InvalidInput, on_worker_start

MODULE = """import os
from wavegraph import START, Graph, on_worker_start

ran = []
on_worker_start(lambda: ran.append("all"))
on_worker_start(queues="cpu")(lambda: ran.append("misspelt"))

@on_worker_start(queues=["gpu", "default"])
async def either():
    ran.append("either")

@on_worker_start(queues=["gpu"])
def load_model():
    if "BROKEN" in os.environ:
        raise OSError("no device")
    ran.append("gpu")

a, b = (Graph(name).node("n", lambda state: {"ran": ran}, queue=name).edge(START, "n") for name in ["default", "gpu"])
"""


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_a_hook_runs_only_where_its_queues_are_served(cluster, tmp_path, pool):
    (module := tmp_path / "flows.py").write_text(MODULE)
    cluster.coordinator(wait=False)
    for queue in ("default", "gpu"):
        worker = cluster.worker(module, "--queue", queue, pool=pool, concurrency=1, wait=queue == "gpu")
    cluster.processes[1].wait_for_line("serves")

    assert cluster.client.submit("default").result(PATIENCE)["ran"] == ["all", "either"]
    assert cluster.client.submit("gpu").result(PATIENCE)["ran"] == ["all", "either", "gpu"]
    assert "a start hook names the queue 'cpu', which no node" in worker.output()


def test_a_hook_that_raises_fails_only_the_nodes_of_its_queues(cluster, tmp_path):
    (module := tmp_path / "flows.py").write_text(MODULE)
    cluster.coordinator(wait=False)
    worker = cluster.worker(module, pool="threads", BROKEN=1)

    assert cluster.client.submit("default").result(PATIENCE)["errors"] == {}
    assert cluster.client.submit("gpu", run_id="one").result(PATIENCE)["errors"] == {"n": "OSError: no device"}
    assert "ERROR wavegraph.nodes: 'n' of run 'one' failed in attempt 1: OSError: no device" in worker.output()


@pytest.mark.parametrize(("arguments", "options"), [(["gpu"], {}), ([], {"queues": []}), ([], {"queues": [1]})])
def test_a_mistaken_hook_is_refused(arguments, options):
    with pytest.raises(InvalidInput, match="queues"):
        on_worker_start(*arguments, **options)
