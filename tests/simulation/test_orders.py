"""Order flows that sleep, receive signals, call children and Celery tasks, and undo, among all the faults."""

from dataclasses import asdict

import pytest

from tests.simulation.flows import KINDS
from tests.simulation.orders import OrderWorld
from tests.simulation.world import CHOSEN_SEEDS, Broken, simulate
from wavegraph.coordinator.jobs.children import ChildRuns
from wavegraph.engine.ending import undo_log
from wavegraph.engine.waits import watches

SEEDS = CHOSEN_SEEDS or range(12)
MUST_HAPPEN = {"refund a charge": 10, "keep a charge": 5} | dict.fromkeys(
    [
        *(f"return from {kind}" for kind in ("sleep", "receive", "task", "call")),
        "wait in an undo",
        "wait in on_end",
        "undo in order",
        "revoke a task",
        "retry a run",
        "quarantine a run",
        "reach a run's bound",
    ],
    1,
)


@pytest.mark.parametrize("seed", SEEDS)
def test_orders_survive_every_fault(redis_server, tmp_path, happened, seed):
    happened.update(simulate(redis_server.url, seed, tmp_path, kind=OrderWorld).fleet.happened)


def undo_only_what_finished(step, work, *, began=False, update=undo_log.update):
    if work.phase == "done":
        update(step, work, began=True)


def forget_to_revoke(step, ask, queue):
    if watch := step.record.watches.get(ask.task_id):
        watches.remove(step, watch)


def start_and_cancel(children, origin, call, start=ChildRuns._start):
    reply = start(children, origin, call)
    children._let_go(origin.link, call.wait, children._children.child(origin.link))
    return reply


BUGS = {
    "an unfinished visit that is not undone": (
        "receive",
        ("engine.ending.undo_log.update", undo_only_what_finished),
        "was not refunded",
    ),
    "a signal that is kept after it was taken": (
        "receive",
        ("store.signals.asdict", lambda change: asdict(change) | {"is_taken": False}),
        "received twice",
    ),
    "a sleep that ends early": (
        "task sleep",
        ("engine.waits.sleeps.Sleeps.due", lambda self, step, ask, first_opened: first_opened),
        "a sleep ended early",
    ),
    "a task that is not revoked": ("task sleep", ("engine.waits.watches.revoke", forget_to_revoke), "was not revoked"),
    "a child that is cancelled while it is wanted": (
        "call spawn ask",
        ("coordinator.jobs.children.ChildRuns._start", start_and_cancel),
        "cancelled for no reason",
    ),
}


@pytest.mark.parametrize(("kinds", "bug", "finding"), BUGS.values(), ids=BUGS)
def test_the_audit_finds_a_planted_bug(redis_server, tmp_path, monkeypatch, kinds, bug, finding):
    monkeypatch.setattr(f"wavegraph.{bug[0]}", bug[1])

    with pytest.raises(Broken, match=rf"^seed \d+: .*{finding}") as found:
        for seed in range(KINDS.index(kinds), 200, len(KINDS)):
            simulate(redis_server.url, seed, tmp_path, kind=OrderWorld)

    print(str(found.value).splitlines()[0])
