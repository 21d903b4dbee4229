"""How long a run takes while others arrive at a fixed rate, whether or not the earlier ones have ended."""

import math
from dataclasses import replace
from functools import partial
from statistics import median

from benchmarks.compare import setups
from benchmarks.compare.options import Options
from benchmarks.compare.side import Side, take_turns
from benchmarks.compare.table import milliseconds, print_table
from benchmarks.workloads import MANY

SECONDS_A_TURN = 7


def latency(options: Options) -> None:
    def load(side: Side, seconds: int) -> list[float]:
        starts = [number / options.rate for number in range(seconds * options.rate)]
        return [timed.seconds for timed in side.run(replace(MANY, runs=1), starts)]

    every = {
        "wavegraph": partial(setups.wavegraph, appendfsync=options.appendfsync),
        "release": partial(setups.release, appendfsync=options.appendfsync),
        "chords": partial(setups.celery, appendfsync=options.appendfsync, kind="chords"),
        "temporal": setups.temporal,
    }
    with setups.started(options.chosen(every)) as sides:
        turn = partial(load, seconds=1 if options.small else SECONDS_A_TURN)
        turns = take_turns(sides, options.rounds, turn, warm_up=partial(load, seconds=1))
    rows = [_row(name, sorted(seconds for turn in taken for seconds in turn)) for name, taken in turns.items()]
    print_table(f"a six-node run, with {options.rate} starting every second", rows)


def _row(name: str, ordered: list[float]) -> dict[str, str]:
    return {
        "side": name,
        "runs": str(len(ordered)),
        "median ms": milliseconds(median(ordered)),
        "99th percentile ms": milliseconds(ordered[math.ceil(0.99 * len(ordered)) - 1]),
        "slowest ms": milliseconds(ordered[-1]),
    }
