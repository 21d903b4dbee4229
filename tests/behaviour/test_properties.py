"""What holds for any graph, tried on seeded random ones. A failure names its seed."""

import os
import random

import pytest

from tests.behaviour.bench import Bench
from tests.behaviour.reference import Reference
from tests.behaviour.sketches import Sketch

SEEDS = range(int(os.environ.get("PROPERTY_SEEDS", 200)))


def play(sketch, dice=None, between=lambda bench: None):
    bench = Bench(sketch.graph())
    while bench.tasks:
        task = (dice.choice if dice else lambda tasks: tasks[0])(list(bench.tasks.values()))
        if sketch.fails(task.node, task.visit):
            bench.fail(task)
        else:
            bench.succeed(task, {task.node: task.visit}, sketch.label(task.node, task.visit))
        if bench.tasks:
            between(bench)
    return {key: value for key, value in bench.result.items() if key != "_run_id"}


def unordered(result):
    return result | {"_waves": [set(wave) for wave in result["_waves"]], "_path": sorted(result["_path"])}


def test_the_engine_agrees_with_a_literal_reading_of_the_rules():
    statuses = set()
    for seed in SEEDS:
        sketch = Sketch.random(seed)
        result = play(sketch)
        statuses.add(result["_status"])

        assert (result["_waves"], set(result["errors"]), set(result["_waiting"])) == Reference(sketch).run(), seed
    assert statuses == {"done", "failed", "stalled"}


def test_declaration_order_only_orders_the_nodes_within_a_wave():
    for seed in SEEDS:
        sketch = Sketch.random(seed)

        assert unordered(play(sketch.shuffled(random.Random(seed)))) == unordered(play(sketch)), seed


def test_finishing_order_changes_nothing():
    for seed in SEEDS:
        sketch = Sketch.random(seed)

        assert list(play(sketch, random.Random(seed)).items()) == list(play(sketch).items()), seed


@pytest.mark.parametrize("turns", [False, True], ids=["to go on", "to give failures another turn"])
def test_a_resume_after_any_node_changes_nothing(turns):
    for seed in (*SEEDS, 579):  # in that one, a settled node that is out of visits holds another
        sketch = Sketch.random(seed)
        for name, script in sketch.nodes.items() if turns else ():
            script.setdefault("on_error", name)  # a handled failure gets no turn

        assert play(sketch, between=lambda bench: bench.resume(turns=turns)) == play(sketch), seed
