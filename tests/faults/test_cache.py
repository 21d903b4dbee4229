"""The cache on real workers."""

import asyncio
import os
import signal

from tests.faults.graphs import SHORT_LEASE
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Cache, Graph


async def compute(state):
    ledger = Ledger.of(state)
    call = ledger.note("compute")
    while call == 1:
        await asyncio.sleep(1)
    return {"call": call}


costly = Graph("costly").node("compute", compute, cache=Cache(["ledger"])).edge(START, "compute")
quick = Graph("quick").node("nothing").edge(START, "nothing")


def test_misses_wait_without_a_slot_and_one_takes_over_from_a_killed_worker(cluster, ledger):
    cluster.env["WAVEGRAPH_LEASE_SECONDS"] = SHORT_LEASE
    cluster.coordinator(wait=False)
    cluster.worker(__name__, pool="asyncio", concurrency=2)
    runs = [cluster.client.submit("costly", {"ledger": str(ledger)}) for _ in range(6)]
    pid = int(ledger.wait_for_call("compute"))

    def waiting():
        return sum(finding.kind == "cache" for run in runs for finding in run.explain().findings)

    wait_for(lambda: waiting() == 5, "the other misses to wait")
    assert cluster.client.submit("quick").result(PATIENCE)["_status"] == "done"
    os.kill(pid, signal.SIGKILL)
    cluster.worker(__name__, pool="asyncio", concurrency=2)

    assert [run.result(PATIENCE)["call"] for run in runs] == [2] * 6
