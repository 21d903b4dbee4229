"""What a worker makes of the process that it finds: the state that imports left, monkey patches, and its CPUs."""

import os
import signal

import pytest
from celery.utils import sysinfo

from tests.support.cluster import WAVEGRAPH
from tests.support.waiting import PATIENCE
from wavegraph.cli.processes import _size

PATCHING = """
from gevent import monkey
from wavegraph import START, Graph, on_worker_start

{patch}
graph = Graph("patched").edge(START, "only")
graph.node("only", lambda state: dict(patched=monkey.is_module_patched("socket")))
"""
AT_IMPORT, IN_HOOK = "monkey.patch_all()", "on_worker_start(monkey.patch_all)"


@pytest.mark.parametrize("pool", ["prefork", "threads", "asyncio"])
def test_what_was_made_at_import_works_in_nodes_or_is_named_in_a_warning(cluster, ledger, pool):
    cluster.coordinator(wait=False)
    worker = cluster.worker("tests.faults.imported_state", pool=pool, concurrency=2)

    one, other = cluster.client.submit("imported", {"items": [0, 1], "ledger": str(ledger)}).result(PATIENCE)["results"]

    assert one["numpy"] != other["numpy"]
    assert one["python"] != other["python"]
    assert {str(one["pid"]), str(other["pid"])} == set(ledger.notes("work"))
    lines = [
        f"{name} {what}"
        for name in ("plain", "simple", "shared")
        for what in ("at import", "from item 0", "from item 1")
    ]
    for line in lines:
        worker.wait_for_line(line)
    worker.popen.send_signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert [worker.output().count(line) for line in lines] == [1] * len(lines)
    named = [
        line.partition("processes: ")[2].partition(". ")[0] for line in worker.output().splitlines() if "WARN" in line
    ]
    module = "tests.faults.imported_state"
    expected = [f"'token-refresher' in {module}.refresh", f"{module}.own_numpy, {module}.own_python"]
    assert named == (expected if pool == "prefork" else [])


def patching(tmp_path, patch):
    (tmp_path / "patching.py").write_text(PATCHING.format(patch=patch))
    return tmp_path / "patching.py"


@pytest.mark.parametrize(
    ("pool", "patch"), [("prefork", AT_IMPORT), ("threads", AT_IMPORT), ("threads", IN_HOOK), ("asyncio", IN_HOOK)]
)
def test_a_monkey_patched_worker_refuses_to_start(cluster, tmp_path, pool, patch):
    done = cluster.command("worker", patching(tmp_path, patch), "--pool", pool)

    assert done.returncode != 0
    assert "gevent has monkey-patched this process" in done.stderr
    assert "Traceback" not in done.stderr


def test_prefork_children_may_be_patched_by_a_start_hook(cluster, tmp_path):
    cluster.coordinator(wait=False)
    cluster.worker(patching(tmp_path, IN_HOOK), concurrency=1)

    assert cluster.client.submit("patched").result(PATIENCE)["patched"] is True


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux has affinity")
def test_the_default_size_follows_the_affinity(cluster, tmp_path):
    cpu = min(os.sched_getaffinity(0))

    worker = cluster.start("taskset", "--cpu-list", cpu, *WAVEGRAPH, "worker", patching(tmp_path, ""))

    assert "with 1 prefork slots" in worker.wait_for_line("serves").output()


@pytest.mark.parametrize("pool", ["prefork", "threads"])
@pytest.mark.parametrize(("quota", "slots"), [("50000", 1), ("250000", 3), ("max", 64)])
def test_the_default_size_follows_a_containers_quota(tmp_path, monkeypatch, pool, quota, slots):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(sysinfo, "CGROUP_ROOT", str(tmp_path))
    monkeypatch.setattr(sysinfo, "PROC_SELF_CGROUP", str(tmp_path / "absent"))
    monkeypatch.setattr(sysinfo, "available_cpu_count", lambda: 64)

    assert _size(None, None, pool) == (slots, None)
