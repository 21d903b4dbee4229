"""A limit across several real workers, some of which are killed, counted from outside."""

import os
import signal
import time
from contextlib import suppress

from tests.support.cluster import Cluster
from tests.support.ledger import Ledger
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, Limit

PLACES, STARTS = 3, 10


def call(item, state):
    ledger = Ledger.of(state)
    ledger.note("door", f"in {os.getpid()}")
    ledger.note("clock", time.time())
    if item == "stuck" and ledger.note(f"stuck-{state['name']}") == 1:
        time.sleep(PATIENCE)
    time.sleep(0.05)
    ledger.note("door", f"out {os.getpid()}")
    return item


LIMIT = Limit("api", concurrent=PLACES, rate=f"{STARTS}/s")
calls = Graph("calls").map("call", call, over="items", key="out", limit=LIMIT).edge(START, "call")
free = Graph("free").node("a").edge(START, "a")


def most_at_once(door):
    inside, most = set(), 0
    for way, pid in map(str.split, door):
        (inside.add if way == "in" else inside.discard)(pid)
        most = max(most, len(inside))
    return most


def test_a_limit_holds_across_workers_and_the_dead_give_up_their_places(redis_server, tmp_path, ledger):
    with Cluster(redis_server.url, tmp_path, WAVEGRAPH_LEASE_SECONDS=4) as cluster:
        cluster.coordinator(wait=False)
        workers = [cluster.worker(__name__, concurrency=2, wait=False) for _ in range(3)]
        for worker in workers:
            worker.wait_for_line("serves")

        def submit(name, items):
            return cluster.client.submit(calls, {"ledger": str(ledger), "name": name, "items": items})

        stuck = [submit(name, ["stuck"]) for name in "abc"]
        pids = [int(ledger.wait_for_call(f"stuck-{name}")) for name in "abc"]
        wide = [submit(name, list(range(12))) for name in "de"]
        wait_for(lambda: redis_server.client.zcard(f"{cluster.prefix}:limit:parked:api") == 24, "all to be parked")
        assert cluster.client.submit(free).result(PATIENCE)["_status"] == "done"  # so the parked hold no slot
        assert ledger.count("door") == PLACES

        [victim] = [worker for worker in workers if worker.pid == os.getpgid(pids[0])]
        for pid in pids:
            ledger.note("door", f"out {pid}")
        freed = time.time()
        victim.kill()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

        assert [run.result(PATIENCE)["out"] for run in (*stuck, *wide)] == [["stuck"]] * 3 + [list(range(12))] * 2
        assert most_at_once(ledger.notes("door")) == PLACES
        # A node's code begins some time after its start is counted, so from here only a lower bound is sure.
        starts = sorted(map(float, ledger.notes("clock")))[PLACES:]
        assert len(starts) == 27
        assert all(start >= freed + index // STARTS for index, start in enumerate(starts))
