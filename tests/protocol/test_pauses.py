"""A paused graph starts no node, spends nothing, holds up no other graph, and goes on in order."""

from unittest.mock import patch

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Graph, Limit, RunConflict, UnknownGraph
from wavegraph.model import formats
from wavegraph.store.members import Member, Members
from wavegraph.store.migrations import Migrations

two_steps = Graph("g").node("a").node("b").edge(START, "a").edge("a", "b")


def backlog(rig):
    return rig.redis.zcard(rig.key("backlog", "g"))


def findings(run):
    return {finding.kind: finding for finding in run.explain().findings}


def test_running_nodes_finish_and_queued_and_later_ones_wait(rig):
    (running, first), (queued, second) = rig.start(two_steps), rig.start(two_steps, deadline=1_000)
    other, third = rig.start(parallel("a", graph="other"), deadline=1_000)
    claimed = rig.claim(first)

    pause = rig.client.pause("g", by="ana", reason="the bank is away")

    assert (pause.graph, pause.by, pause.runs_with_deadline) == ("g", "ana", 1)
    assert claimed.succeed() and not rig.advance(running)
    assert not rig.claim(second)
    late, *sends = rig.start(two_steps)
    assert rig.finish(other, third)["_status"] == "done"
    assert (sends, rig.wait(3 * LEASE), rig.client.paused()[0].backlog) == ([], [], 3)
    assert (rig.steps.sweep(LEASE).pause, rig.client.workers().queues) == (1, [])  # as in an idle cluster
    finding = findings(running)["graph_paused"]
    assert finding.text == "The graph 'g' was paused 30 s ago by ana: the bank is away. 'b' waits for it to be resumed."
    assert finding.remedy == "To go on: `wavegraph resume g`."

    assert rig.client.resume("g", by="ben")

    assert "backlog of a pause that has ended" in findings(late)["queued"].text
    for send in rig.wait(0):
        rig.perform(send)
    assert [rig.finish(run)["_waves"] for run in (running, queued, late)] == [[["a"], ["b"]]] * 3
    assert [(each.action, each.by) for each in rig.client.audit(graph="g")] == [("resume", "ben"), ("pause", "ana")]
    assert (rig.client.paused(), rig.redis.exists(rig.key("resuming"))) == ([], 0)


def test_the_backlog_goes_on_by_priority_and_age_in_bounded_steps_and_new_tasks_wait_their_turn(rig):
    wide = Graph("g").map("each", lambda item: item, over="items", key="out").edge(START, "each")
    (older, first), (old, second) = rig.start(wide, {"items": [0]}), rig.start(wide, {"items": [0]})
    rig.database.time += 0.001
    rig.coordinator.stop()  # It confirms the messages, which gives them their times.
    rig.client.pause("g")
    many, urgent = rig.start(wide, {"items": [0] * 150})[0], rig.start(wide, {"items": [0]}, priority="high")[0]
    rig.database.time += 1
    assert not rig.claim(second) and not rig.claim(first)

    rig.client.resume("g")
    early = rig.steps.sweep(LEASE).permitted
    new, *sends = rig.start(wide, {"items": [0]})
    released = [*early, *rig.steps.sweep(LEASE).permitted]

    assert (len(early), sends) == (100, [])
    assert [send.uid for send in released] == [run._uid for run in (urgent, older, old, *[many] * 150, new)]
    assert [send.position for send in released[3:-1]] == list(range(150))
    assert [send.priority for send in released[:2]] == [2, 4]
    assert len(rig.start(wide, {"items": [0]})) == 2


def test_a_pause_in_the_middle_of_a_backlog_holds_the_rest_and_what_was_sent(rig):
    run, *sends = rig.start(parallel(*(f"n{number}" for number in range(101))))
    rig.client.pause("g")
    assert not any(map(rig.claim, sends))
    rig.client.resume("g")
    released = rig.steps.sweep(LEASE).permitted

    rig.client.pause("g")

    assert (any(map(rig.claim, released)), rig.wait(5), backlog(rig)) == (False, [], 101)
    run.delete(force=True)
    assert backlog(rig) == 0


@pytest.mark.parametrize("is_reserved", [False, True])
def test_other_graphs_get_the_permits_of_a_shared_limit(rig, is_reserved):
    limit = Limit("bank", concurrent=1)
    run, first, *waiting = rig.start(parallel("a", "b", "c", limit=limit))
    _, other = rig.start(parallel("a", graph="other", limit=limit))
    claimed = rig.claim(first)
    assert not any(map(rig.claim, [*waiting, other]))
    claimed.succeed()
    reserved = rig.wait(0) if is_reserved else []

    rig.client.pause("g")

    assert len(reserved) == is_reserved and not any(map(rig.claim, reserved))
    [permitted] = rig.wait(0)
    assert permitted.uid == other.uid and rig.claim(permitted).succeed()
    assert "limit" not in findings(run)
    rig.client.resume("g")
    assert [send.task_id for send in rig.wait(0)] == [send.task_id for send in waiting]


def test_a_node_that_lost_its_worker_spends_neither_its_timeout_nor_more_starts(rig):
    run, send = rig.start(parallel("a", timeout=2 * LEASE))
    rig.claim(send)
    rig.wait(1)
    rig.client.pause("g")

    [again] = rig.wait(LEASE + 1, lost_after=100)
    assert not rig.claim(again) and not rig.wait(10 * LEASE)
    rig.client.resume("g")

    assert rig.finish(run, *rig.wait(0))["_status"] == "done"
    assert [event.attempt for event in rig.events(run, "node_start")] == [1, 1]


def test_a_slow_worker_takes_its_task_back_out_of_the_backlog(rig):
    run, send = rig.start(parallel("a"))
    slow = rig.claim(send)
    rig.client.pause("g")
    rig.outlast_lease()
    rig.outlast_lease()
    assert not rig.claim(*rig.advance(run)) and backlog(rig) == 1

    assert slow.renew() and backlog(rig) == 0
    assert slow.succeed() and rig.finish(run)["_status"] == "done"


def test_a_running_node_still_times_out(rig):
    run, send = rig.start(parallel("a", timeout=3))
    claimed = rig.claim(send)
    rig.client.pause("g")

    rig.wait(4, renewing=[claimed])

    assert "timeout=3" in run.result(0)["errors"]["a"]


@pytest.mark.parametrize("pauses", [[3], [60], [4, 4]])
def test_a_subgraphs_timeout_leaves_out_the_pauses(rig, pauses):
    run, _ = rig.start(Graph("g").node("inner", parallel("a", graph="inner"), timeout=20).edge(START, "inner"))
    for seconds in pauses:
        rig.wait(2)
        rig.client.pause("g")
        rig.wait(seconds)
        rig.client.resume("g")

    rig.wait(19 - 2 * len(pauses))
    assert run.status() == "running"
    rig.wait(1)
    assert "timeout=20" in run.result(0)["errors"]["inner"]


def test_a_deadline_runs_on_and_the_undoing_waits(rig):
    undone = []
    graph = Graph("g").node("a", undo=lambda state: undone.append("a")).node("b").edge(START, "a").edge("a", "b")
    run, send = rig.start(graph, deadline=5)
    rig.perform(send)
    rig.client.pause("g")

    assert (rig.wait(30), run.status(), backlog(rig), undone) == ([], "running", 1, [])
    rig.client.resume("g")

    result = rig.finish(run, *rig.wait(0))
    assert (result["_status"], result["_waves"][0], undone) == ("failed", ["a"], ["a"])


def test_repeats_and_replays_change_nothing(rig):
    rig.publish(two_steps)
    assert not rig.client.resume("g")
    rig.lose_replies()

    assert rig.client.pause("g", by="ana") == rig.client.pause("g", by="ben")
    assert rig.client.resume("g") and not rig.client.resume("g")
    assert [(each.action, each.by) for each in rig.client.audit()] == [("resume", None), ("pause", "ana")]

    rig.lose_replies(meanwhile=lambda: rig.client.resume("g"))
    rig.client.pause("g")
    assert rig.client.paused() == []
    with pytest.raises(UnknownGraph):
        rig.client.pause("gg")


@pytest.mark.parametrize("role", ["worker", "coordinator"])
def test_processes_that_know_no_pauses_are_named(rig, role):
    version = rig.publish(two_steps)
    rig.publish(parallel("a", graph="other"))
    rig.client.pause("g", reason="the bank is away")
    with patch.object(formats, "FEATURES", set()):
        Members(rig.database).beat(Member(role, "old", {"g": version} if role == "worker" else {}), LEASE)

    warning, problem = [check for check in rig.client.doctor() if check.name == "pauses"]
    assert (warning.verdict, problem.verdict) == ("warning", "problem")
    assert "the bank is away. Its backlog has 0 tasks." in warning.text and role in problem.text
    rig.client.resume("g")
    with pytest.raises(RunConflict, match=f"{role}.* of a release without pauses"):
        rig.client.pause("g")
    assert rig.client.paused() == []


def test_a_deploy_during_the_pause_keeps_the_backlog_in_order(rig):
    queued, _ = rig.start(two_steps)
    rig.coordinator.stop()
    rig.client.pause("g")
    runs = [queued, *(rig.start(two_steps)[0] for _ in range(3))]
    mended = Graph("g").node("a").node("b").node("c").edge(START, "a").edge("a", "b").edge("b", "c")
    migrations, target = Migrations(rig.database), rig.programs[rig.publish(mended)].topology
    for run in reversed(runs[:3]):
        migrations.request(run._uid, migrations.judge(run._uid, target)[0])
        assert not rig.wait(2, lost_after=100) and rig.events(run, "graph_migrate")

    rig.client.resume("g")
    sends = rig.wait(0)
    assert [send.uid for send in sends] == [run._uid for run in runs]

    claims = [rig.claim(send) for send in sends]
    rig.client.pause("g")  # The places that they had count for nothing in a later pause.
    for claimed, run in zip(reversed(claims), reversed(runs), strict=True):
        rig.database.time += 1
        assert claimed.succeed() and not rig.advance(run)
    rig.client.resume("g")
    assert [send.uid for send in rig.wait(0)] == [run._uid for run in reversed(runs)]
