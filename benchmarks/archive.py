"""What an archived run leaves in Redis, and how fast one coordinator archives beside how fast it can run.

A coordinator without an archive runs the six-node runs. Its rate is their number over its own CPU time, which is the
most that it could run with any number of workers. A second coordinator then archives them, and is timed by the clock.
"""

import argparse
import contextlib
import os
import time
from unittest.mock import patch

from benchmarks.rig import PATIENCE, Rig, cpu_seconds, require, rig
from benchmarks.workloads import MANY
from tests.support.postgres_server import postgres_server
from wavegraph import Client

_MOST_BYTES = 200
_AT_ONCE = 200


def run_all(on: Rig, count: int) -> list[str]:
    ids = []
    for first in range(0, count, _AT_ONCE):
        for run in [on.cluster.client.submit(MANY.name) for _ in range(min(_AT_ONCE, count - first))]:
            require(run.result(PATIENCE)["_status"] == "done", "a run's status")
            ids.append(run.id)
    return ids


def measure(on: Rig, name: str, url: str, count: int) -> None:
    redis, keys = on.server.client, on.cluster.client._cluster.database.keys
    coordinator = on.cluster.coordinator()
    on.cluster.worker("benchmarks.workloads")
    on.cluster.client.get(*run_all(on, 1)).delete()  # What all runs share is now in Redis.
    empty, cpu = on.redis_bytes(), cpu_seconds(coordinator)
    ids = run_all(on, count)
    running = count / (cpu_seconds(coordinator) - cpu)
    kept, result = (on.redis_bytes() - empty) / count, on.cluster.client.get(ids[-1]).result()
    coordinator.kill()

    on.cluster.coordinator(wait=False, WAVEGRAPH_ARCHIVE=url, WAVEGRAPH_ARCHIVE_AFTER_SECONDS="0")
    deadline = time.monotonic() + PATIENCE
    while not redis.hexists(keys.archive(), "reached"):  # It has made the tables.
        require(time.monotonic() < deadline, "the coordinator did not reach the archive")
        time.sleep(0.002)
    began = time.perf_counter()
    while redis.exists(keys.ended()):
        require(time.monotonic() < deadline, "runs stayed in Redis")
        time.sleep(0.01)
    archiving = count / (time.perf_counter() - began)
    left = (on.redis_bytes() - empty) / count

    with patch.dict(os.environ, WAVEGRAPH_ARCHIVE=url), Client(on.server.url, prefix=on.cluster.prefix) as client:
        require(client.count() == count and client.get(ids[-1]).result() == result, "what the archive gives back")
    small, fast = ("met" if is_met else "missed" for is_met in (left < _MOST_BYTES, archiving > running))
    print(
        f"{name}, {count:,} runs: {kept:,.0f} bytes a run in Redis before, {left:,.0f} after ({_MOST_BYTES}: {small}); "
        f"a coordinator archives {archiving:,.0f} a second and can run {running:,.0f}, "
        f"a ratio of {archiving / running:.1f} (1: {fast})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3_000, help="default: 3,000")
    count = parser.parse_args().runs
    with contextlib.ExitStack() as stack:
        url, _ = stack.enter_context(postgres_server("fsync=on"))
        measure(stack.enter_context(rig()), "Postgres", url, count)
    with rig() as on:
        measure(on, "SQLite", f"sqlite:///{on.cluster.folder / 'archive.db'}", count)


if __name__ == "__main__":
    main()
