"""Queries among 100,000 stored runs: how long each takes, and its slowest script, measured as in `benchmarks.scripts`.

The runs are copies of two real ones, a done one and a failed one, under new ids and with their own index entries.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from uuid import uuid4

from benchmarks.rig import require
from benchmarks.scripts import TARGET_MS, TimedRig
from tests.protocol.rig import parallel
from tests.support.redis_server import RedisServer
from wavegraph.store.labels import label_digests, label_fields

PAGE_TARGET_MS = 100

_RUNS_OF_A_CUSTOMER = 100
_FAILED_ONE_IN = 10
_REPEATS = 5


def fill(rig: TimedRig, count: int) -> None:
    graph, keys = parallel("charge", graph="order", fn=lambda state: {"share": 1 / state["n"]}), rig.database.keys
    originals = [rig.submit(graph, {"n": n}) for n in (0, 1)]
    for run in originals:
        rig.finish(run)
    failed, done = (rig.redis.hgetall(keys.run(run._uid)) for run in originals)
    for run in originals:
        run.delete()
    with rig.redis.pipeline(transaction=False) as pipeline:
        for number in range(1, count + 1):
            uid, run_id, fields = uuid4().hex, f"order-{number:07}", done if number % _FAILED_ONE_IN else failed
            labels = {"customer": str(number % (count // _RUNS_OF_A_CUSTOMER)), "region": "eu"}
            own = {"id": run_id, "number": number, "created": number, "changed": number, **label_fields(labels)}
            pipeline.hset(keys.run(uid), mapping=fields | own).hset(keys.ids(), run_id, uid)
            indexes = [keys.index(status, name) for status in ("", fields["status"]) for name in ("", "order")]
            for index in [*indexes, *map(keys.labelled, label_digests(labels))]:
                pipeline.zadd(index, {uid: number})
            if number % 500 == 0:
                pipeline.execute()


def measure(rig: TimedRig, title: str, query: Callable[[], int], expected: int) -> float:
    """Returns the median of the query's milliseconds."""
    with rig.timed(f"{title}, slowest script"):
        require(query() == expected, title)
    times = []
    for _ in range(_REPEATS):
        began = time.perf_counter()
        query()
        times.append(1000 * (time.perf_counter() - began))
    print(f"{title}, in all: {statistics.median(times):.1f} ms", flush=True)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, choices=(2_000, 20_000, 100_000), default=100_000)
    count = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder, "--auto-aof-rewrite-percentage", "0") as server:
        fill(rig := TimedRig(server), count)
        client, failed, middle = rig.client, count // _FAILED_ONE_IN, datetime.fromtimestamp(count // 2, UTC)
        [group] = client.failures()
        by_label = max(
            measure(rig, "a page by a rare label", lambda: len(client.runs(labels={"customer": 7})), 50),
            measure(rig, "a page by a label of all runs", lambda: len(client.runs(labels={"region": "eu"})), 50),
        )
        measure(rig, "a page by time", lambda: len(client.runs(until=middle)), 50)
        measure(rig, "a page by failure group", lambda: len(client.runs(failure=group)), 50)
        measure(rig, "a page of a search that finds nothing", lambda: len(client.runs(search="none")), 0)
        measure(rig, "a count by a rare label", lambda: client.count(labels={"customer": 7}), _RUNS_OF_A_CUSTOMER)
        measure(rig, "a count by a label of all runs", lambda: client.count(labels={"region": "eu"}), count)
        measure(rig, "a count by part of an id", lambda: client.count(search="-000100"), 10)
        measure(rig, f"the groups of {failed:,} failed runs", lambda: client.failures()[0].count, failed)
    print(f"\nAmong {count:,} runs, a page by label takes {by_label:.1f} ms. The target is {PAGE_TARGET_MS} ms.")
    print(f"The slowest script takes {max(rig.slowest.values()):.1f} ms. The target is {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
