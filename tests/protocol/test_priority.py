"""The order in which a coordinator that has fallen behind advances runs."""

from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Graph
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import MOST_RUNS
from wavegraph.store.members import Member
from wavegraph.store.steps import Steps


def overdue(rig, *priorities):
    runs = [rig.submit(parallel("a"), priority=priority) for priority in priorities]
    rig.database.time += 1
    return [run._uid for run in runs]


def test_overdue_runs_go_by_priority_and_then_by_age(rig):
    low, first, high, second = overdue(rig, "low", "normal", "high", "normal")

    assert [send.uid for send in rig.wait(0)] == [high, first, second, low]


def test_urgent_runs_leave_every_fourth_turn_to_the_oldest(rig):
    low, normal, *_ = overdue(rig, "low", "normal", *["high"] * 10)

    order = [send.uid for send in rig.wait(0)]

    assert (order.index(low), order.index(normal)) == (3, 7)


def test_each_step_of_an_urgent_run_overtakes_a_backlog(rig):
    overdue(rig, *["low"] * 3 * MOST_RUNS)
    run = rig.submit(Graph("two").node("a").node("b").edge(START, "a").edge("a", "b"), priority="high")
    rig.database.time += 0.1
    firsts = []

    def dispatch(sends):
        firsts.append(sends[0].uid)
        if sends[0].uid == run._uid:
            rig.perform(sends[0])
        rig.database.time += 0.1

    coordinator = Advancer(rig.database, dispatch)
    pauses = [coordinator.sweep(LEASE) for _ in range(3)]

    assert (run.status(), pauses) == ("done", [0] * 3)
    assert firsts[:2] == [run._uid] * 2


def test_a_run_that_an_earlier_release_submitted_counts_as_normal(rig):
    low, earlier, high = overdue(rig, "low", "low", "high")
    rig.redis.hdel(rig.key("run", earlier), "priority")

    assert [send.uid for send in rig.wait(0)] == [high, earlier, low]


def test_a_run_that_was_taken_and_not_advanced_comes_up_again(rig):
    [uid] = overdue(rig, "high")
    assert [turn.uid for turn in rig.steps.take_due([True])] == [uid]

    assert rig.wait(0) == []
    assert [send.uid for send in rig.wait(1)] == [uid]


def test_a_run_with_new_facts_waits_for_its_message_unless_a_less_urgent_run_is_overdue(rig):
    overdue(rig, *["low"] * 3)
    assert rig.steps.take_due([True])
    rig.submit(parallel("a"), priority="low")
    urgent = rig.submit(parallel("a"))._uid

    taken = [turn.uid for turn in rig.steps.take_due([True] * 4)]

    assert (taken[0], len(taken)) == (urgent, 3)


def test_an_older_coordinator_that_always_sweeps_first_cannot_keep_a_run_from_a_newer_one(rig):
    [uid] = overdue(rig, "normal")
    rig.coordinator.note_members([Member("coordinator")])

    for _ in range(10):
        rig.database.time += 0.25
        Steps(rig.database).take_due([True])  # It postpones the run, and then cannot read it.
        rig.coordinator.sweep(LEASE)

    assert [send.uid for send in rig.sends] == [uid]
