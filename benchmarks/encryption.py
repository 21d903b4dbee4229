"""What encryption costs: the same work on two clusters, of which one has a key. They take turns, and medians count."""

import argparse
import os
import secrets
import statistics
from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.rig import PATIENCE, Rig, meter, require, rig
from benchmarks.work import Workload
from benchmarks.workloads import WORKLOADS
from wavegraph.values.encryption import VARIABLE

MEASURES = {"seconds": "time", "cpu": "CPU", "bytes": "Redis memory"}


def measure(on: Rig, workload: Workload) -> dict[str, float]:
    client, before = on.cluster.client, on.redis_bytes()
    given = {"payload": workload.payload()} if workload.payload_bytes else {}
    with patch.dict(os.environ, {VARIABLE: on.cluster.env[VARIABLE]}):
        with meter(on.server.process, *on.cluster.processes) as reading:
            runs = [client.submit(workload.name, given) for _ in range(workload.runs)]
            results = [run.result(PATIENCE) for run in runs]
        require(all(workload.expected().items() <= result.items() for result in results), workload.title)
        is_encrypted = on.server.client.hget(f"{on.cluster.prefix}:run:{runs[0]._uid}", "run/").startswith("enc:")
        require(is_encrypted == bool(on.cluster.env[VARIABLE]), "only the cluster with a key encrypts")
        reading["bytes"] = on.redis_bytes() - before
        for run in runs:
            run.delete()
    return reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    options = parser.parse_args()
    with ExitStack() as stack:
        sides = [stack.enter_context(rig(**{VARIABLE: key})) for key in ("", secrets.token_urlsafe(32))]
        for side in sides:
            side.cluster.coordinator()
            side.cluster.worker("benchmarks.workloads", concurrency=2)
        for workload in [each.small() for each in WORKLOADS] if options.small else WORKLOADS:
            _warm_up, *rounds = ([measure(side, workload) for side in sides] for _ in range(options.rounds + 1))
            for name, title in MEASURES.items():
                plain, keyed = (statistics.median(each[name] for each in side) for side in zip(*rounds, strict=True))
                print(f"{workload.title}, {title}: {keyed / plain:.2f} times as much ({plain:,.3f} and {keyed:,.3f})")


if __name__ == "__main__":
    main()
