"""Starting the graphs' workers and runs, and what a run must look like afterwards."""

import re
import sys
import tempfile

from tests.faults.graphs import NODES, SHORT_LEASE, WAVES
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE

POOLS = ["prefork", "threads", "asyncio"]


def worker(cluster, pool, *arguments, **options):
    graphs = [f"tests.faults.graphs:{name}" for name in (pool, f"timed_{pool}")]
    return cluster.worker(*graphs, *arguments, pool=pool, **options)


def start_all(cluster, **options):
    """A coordinator and a worker of each pool. The coordinator's short lease makes it find lost messages sooner."""
    coordinator = cluster.coordinator(wait=False, **{"WAVEGRAPH_LEASE_SECONDS": SHORT_LEASE} | cluster.env)
    workers = [worker(cluster, pool, wait=False, **options) for pool in POOLS]
    return [coordinator.wait_for_line("is ready"), *(each.wait_for_line("serves") for each in workers)]


def rigged_coordinator(cluster, *faults):
    return cluster.start(sys.executable, "-m", "tests.faults.rigged", *faults).wait_for_line("is ready")


def assert_calm(*processes):
    """Every line is one of ours: no traceback, and no word from a library."""
    for process in processes:
        noise = [line for line in process.output().splitlines() if not re.search(r" wavegraph(\.nodes)?: ", line)]
        assert not noise, "\n".join(noise)


class Trial:
    """One run, with a ledger of its own."""

    def __init__(self, cluster, graph, **do):
        self.ledger = Ledger(tempfile.mkdtemp(dir=cluster.folder))
        self.run = cluster.client.submit(graph, {"ledger": str(self.ledger), "do": do})

    def reach(self, node, start=1):
        """Wait for that start, and return its process id."""
        return int(self.ledger.wait_for_call(node, start))

    def wait_for_ends(self, *nodes):
        left = set(nodes)
        for event in self.run.events():
            left -= {event.node} if event.type == "node_end" else set()
            if not left:
                return self
        raise AssertionError(f"the run ended without {left}")

    def finish(self, **starts):
        """Let it end. Each node has started once, or as often as `starts` says, and its last start counts."""
        result = self.finish_anyhow()
        expected = dict.fromkeys(NODES, 1) | starts
        assert {node: self.ledger.count(node) for node in NODES} == expected
        assert {node: result[node] for node in NODES} == expected

    def finish_anyhow(self):
        """Let it end, with one result a node and no attempt used up."""
        self.ledger.open("all")
        result = self.run.result(PATIENCE)
        assert (result["_status"], result["errors"], result["_waves"]) == ("done", {}, WAVES)
        assert [result[f"{node}_attempt"] for node in NODES] == [1] * len(NODES)
        events = list(self.run.events())
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        assert sorted(event.node for event in events if event.type == "node_end") == sorted(NODES)
        assert set(self.ledger.notes("hooks")) == {"True"}, "the start hook did not run once in each process"
        return result


def in_mid_wave(cluster, pool, **do):
    """A run whose a and c have finished, and whose b waits in its first start."""
    trial = Trial(cluster, pool, **{"b1": "wait"} | do)
    trial.reach("b")
    return trial.wait_for_ends("a", "c")
