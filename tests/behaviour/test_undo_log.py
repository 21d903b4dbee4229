"""The undo log under random orders of events, and under large maps. The engine runs with no driver."""

import random

import pytest

from tests.behaviour.bench import Bench
from tests.behaviour.sketches import wire
from wavegraph import START, Graph, engine
from wavegraph.graph.builder import program_of
from wavegraph.model import facts
from wavegraph.model.commands import Start, Stop
from wavegraph.model.rows import ENDED
from wavegraph.values.record import Record
from wavegraph.values.submission import Input, new_run


def code(_):
    pass


def random_graph(dice, depth=0):
    graph, names = Graph(f"g{depth}"), []
    for name in "abcd"[: dice.randint(1, 4 - depth)]:
        options = {"undo": code} if dice.random() < 0.7 else {}
        options |= dice.choice([{}, {}, {"retries": 1}, {"timeout": 5}, {"on_error": "mend"}])
        body = random_graph(dice, depth + 1) if depth < 2 and dice.random() < 0.3 else code
        if dice.random() < 0.3:
            options |= {"concurrency": dice.choice([None, 1])} | ({} if body is code else {"item_key": "item"})
            graph.map(name, body, over="items", key=f"{name}{depth}{dice.random()}", **options)
        else:
            graph.node(name, body, **options)
        graph.edge(dice.choice([START, *names, *names[-1:]]), name)
        names.append(name)
    graph.node("mend", code, undo=code)
    return graph if depth else graph.on_end(code)


@pytest.mark.parametrize("seed", range(25))
def test_every_visit_that_began_is_undone_exactly_once_and_never_runs_again(seed):
    dice = random.Random(seed)
    bench = Bench(random_graph(dice), {"items": [1, 2]}, window=dice.choice([2, 100]))
    running, standing, undone, ends = set(), set(), set(), []

    for _ in range(120):
        run, roll = bench.record.run, dice.random()
        if run.status in ENDED:
            assert ends.pop() == run.status and not ends
            assert not standing or not run.undo or run.undo.status != "undone"
            if run.status == "done":
                break
            bench.tell(facts.Retried(version=bench.topology.version, fresh=dice.choice([None, str(roll)])))
        elif roll < 0.05:
            bench.tell(facts.Cancelled(undo=roll < 0.04))
        elif roll < 0.08:
            bench.resume()
        elif not bench.tasks or (roll < 0.15 and bench.timers):
            bench.wait()
        elif (task := dice.choice(list(bench.tasks.values()))).id not in running:
            running.add(task.id)
            bench.start(task)
            bench.tell(bench.report(task, facts.Journalled, name=str(task.id), value="1"))
            if bench.topology.at(task.path).runnable[task.node].undo:
                assert task.identity not in undone
                standing.add(task.identity)
        elif task.node == "_on_end":
            ends.append(bench.record.value(task.output[""])["_status"])
            bench.succeed(task)
        elif roll > 0.85:
            bench.fail(task)
        else:
            if task.undoes:
                assert task.undoes.identity not in undone
                assert task.undoes.steps or task.undoes.identity not in standing
                undone.add(task.undoes.identity)
                standing.discard(task.undoes.identity)
            bench.succeed(task, {} if task.item is None else {"": 1})


def test_a_visit_that_is_claimed_as_its_subgraph_times_out_is_undone_though_the_subgraph_has_begun_anew():
    inner = Graph("inner").node("charge", code, undo=code).edge(START, "charge")
    bench = Bench(Graph("g").node("pay", inner, timeout=5, on_error="pay").edge(START, "pay"))
    first = bench.task("charge")

    bench.wait()
    second = bench.task("charge")
    bench.start(first)
    bench.tell(facts.Cancelled(), facts.Revoked(task_id=first.id), facts.Revoked(task_id=second.id))

    assert [task.undoes.identity for task in bench.tasks.values()] == [first.identity]


def undo_a_map(size, window, **options):
    """Returns the batches of undos, the largest row, and the most rows that one step changed during the undoing."""
    graph = Graph("wide").map("m", code, over="items", key="out", undo=code, **options).node("last", code)
    topology = program_of(wire(graph, "START > m > last")).topology
    record, submitted = new_run(topology, Input.of({"items": [0] * size}), None, window=window)
    inbox, batches, largest, most = [submitted], [], 0, 0
    while inbox:
        tasks = [each.task for each in engine.step(topology, record, inbox, 1)[0] if isinstance(each, Start)]
        rows = record.flush().rows
        largest = max(largest, *(len(text or "") for text in rows.values()))
        if tasks and tasks[0].undoes:
            batches.append([task.item for task in tasks])
            most = max(most, len(rows))
        inbox = [facts.Started(work=task.work, task_id=task.id) for task in tasks]
        inbox += [facts.Succeeded(work=task.work, task_id=task.id, output={"": "1"}) for task in tasks]
        if tasks and tasks[0].node == "last":
            inbox = [facts.Cancelled()]
    assert engine.result(record)["_undone"] == ["m"]
    return batches, largest, most


def test_the_rows_and_steps_of_an_undoing_do_not_grow_with_its_map():
    _, small_row, small_step = undo_a_map(100, window=20)
    batches, row, step = undo_a_map(1_000, window=20)

    assert [item for batch in batches for item in batch] == list(range(1_000))[::-1]
    assert (len(batches), step) == (50, small_step) and row < 1.2 * small_row


def test_the_undos_of_a_map_keep_to_its_concurrency():
    assert undo_a_map(5, window=20, concurrency=2)[0] == [[4, 3], [2, 1], [0]]


class Remote:
    """A record's rows and values, as a coordinator reads them when another has taken the last step."""

    def __init__(self):
        self.stored, self.round_trips = {}, 0

    def rows(self, names):
        self.round_trips += 1
        return [self.stored.get(name) for name in names]

    values = rows


def test_a_step_reads_the_undo_log_of_a_wide_map_in_a_few_round_trips():
    graph = Graph("wide").map("m", code, over="items", key="out", undo=code).edge(START, "m")
    topology, remote = program_of(graph).topology, Remote()
    record, submitted = new_run(topology, Input.of({"items": [0] * 400}), None, window=200)

    def tell(kind, *inbox):
        nonlocal record
        commands = engine.step(topology, record, inbox, 1)[0]
        changes = record.flush()
        assert remote.round_trips < 20
        remote.stored, remote.round_trips = remote.stored | changes.rows | changes.values, 0
        record = Record(source=remote, complete=False)
        return [command for command in commands if isinstance(command, kind)]

    def perform(starts):
        tasks = [{"work": start.task.work, "task_id": start.task.id} for start in starts]
        tell(Start, *(facts.Started(**task) for task in tasks))
        return tell(Start, *(facts.Succeeded(**task, output={"": "1"}) for task in tasks))

    perform(tell(Start, submitted))
    stops = tell(Stop, facts.Cancelled())
    perform(tell(Start, *(facts.Revoked(task_id=stop.task_id) for stop in stops)))

    assert (record.run.status, record.run.undo.done) == ("cancelled", 200)
