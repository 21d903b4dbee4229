"""The time from SIGKILL of a worker that has just begun a node to the end of the run, with a second worker up.

The sides only wait on their timeouts here, so they are all awake and wait together.
"""

import os
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from benchmarks.compare import setups
from benchmarks.compare.options import Options
from benchmarks.compare.side import Side
from benchmarks.compare.table import milliseconds, print_table, spread
from benchmarks.workloads import KILLED, MANY
from tests.support.waiting import wait_for


def recovery(options: Options) -> None:
    ours = partial(setups.wavegraph, appendfsync=options.appendfsync)
    every = {
        "wavegraph, 10 s": partial(ours, lease=10),
        "temporal, 10 s": partial(setups.temporal, start_to_close=10),
        "wavegraph, 2 s": partial(ours, lease=2),
        "release, 2 s": partial(setups.release, appendfsync=options.appendfsync, lease=2),
        "temporal, 2 s": partial(setups.temporal, heartbeat=2),
    }
    chosen = options.chosen(every)
    times: dict[str, list[float]] = {name: [] for name in chosen}
    with setups.started(chosen) as sides, ExitStack() as stack:
        for side in sides:
            stack.enter_context(side.awake())
        for _ in range(options.rounds):
            for side in sides:
                side.add_worker()
                side.run(MANY.small())
            kills = [_kill_in_a_node(side) for side in sides]
            for side, killed in zip(sides, kills, strict=True):
                [timed] = side.answer(KILLED)
                times[side.name].append(timed.ended - killed)
    rows = [{"side": name, "ms": milliseconds(median(taken)), "range": spread(taken)} for name, taken in times.items()]
    print_table(f"from the kill to the end of the run, median of {options.rounds}", rows)


def _kill_in_a_node(side: Side) -> float:
    """Starts a run, and returns when its worker was killed."""
    side.marker.unlink(missing_ok=True)
    side.ask(KILLED)
    wait_for(side.marker.is_symlink, f"{side.name} to begin the node")
    group = os.getpgid(int(side.marker.readlink().name))
    [worker] = [worker for worker in side.workers if worker.pid == group]
    killed = time.monotonic()
    worker.kill()
    return killed
