"""The harness of `make bench`, on the two sides that need no peer installed."""

from dataclasses import replace
from functools import partial

import psutil
import pytest

from benchmarks.compare import setups
from benchmarks.compare.side import take_turns
from benchmarks.compare.speed import rows
from benchmarks.workloads import MANY
from tests.support.processes import is_gone
from tests.support.waiting import wait_for

SMALL = MANY.small()


def is_frozen(side):
    return psutil.Process(side.workers[0].pid).status() == psutil.STATUS_STOPPED


def test_sides_take_turns_alone_and_a_wrong_result_is_refused():
    both = {
        "wavegraph": partial(setups.wavegraph, appendfsync="always"),
        "chords": partial(setups.celery, appendfsync="everysec", kind="chords"),
    }
    order = []

    def turn(side):
        order.append(side.name)
        wait_for(lambda: [each for each in sides if not is_frozen(each)] == [side], "the other side to freeze")
        return side.measure(SMALL)

    with setups.started(both) as sides:
        ours = sides[0]
        samples = take_turns(sides, 2, turn)
        # The worker runs the graph of that name, which has no such wave.
        with ours.awake(), pytest.raises(AssertionError, match="wrong result: wavegraph"):
            ours.run(replace(SMALL, waves=[*SMALL.waves, ["publish"]]))

    assert order == ["wavegraph", "chords", "wavegraph", "chords", "chords", "wavegraph"]
    assert [len(taken) for taken in samples.values()] == [2, 2]
    assert all(sample["trips"] > 1 and sample["cpu"] > 0 for taken in samples.values() for sample in taken)
    assert any("appendfsync=always" in fact for fact in ours.facts)
    assert all(is_gone(side.workers[0].pid) for side in sides)


def test_a_target_is_judged_by_the_ratio_of_medians():
    times = {"wavegraph": [9, 2, 1], "chords": [1, 1, 30], "temporal": [4, 4, 4], "dbos": [8, 8, 8]}
    samples = {name: [{"seconds": seconds} for seconds in taken] for name, taken in times.items()}
    judged = [
        (row.get("our time over its"), row.get("target")) for row in rows(samples, {"chords": 1.1, "temporal": 0.5})
    ]
    assert judged == [(None, None), ("2.00", "1.1: missed"), ("0.50", "0.5: met"), ("0.25", None)]
