"""`Bench` and the simulation check the record's invariants after every step. These show that the check can fail."""

import pytest

from tests.behaviour.bench import Bench
from tests.simulation import invariants
from wavegraph import START, Graph

MISTAKES = {
    "run: busy": lambda record: setattr(record.run, "busy", 2),
    "run: questions": lambda record: record.run.questions.append("ghost"),
    "scope 0: pending": lambda record: setattr(record.root, "pending", 0),
    "scope 0: triggered": lambda record: record.root.triggered.append("a"),
    "work 0//a: task_id": lambda record: setattr(record.work["0//a"], "task_id", None),
}


@pytest.mark.parametrize("broken", MISTAKES)
def test_a_broken_invariant_is_named(broken):
    record = Bench(Graph("g").node("a").edge(START, "a")).record

    MISTAKES[broken](record)

    assert invariants.check(record) == [broken]
