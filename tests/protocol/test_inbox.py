"""Facts, revisions and replays."""

import pytest

from tests.protocol.rig import parallel
from wavegraph import START, Graph, InterruptAlreadyResolved, RunConflict
from wavegraph.coordinator.advance import Advancer

ASKING = Graph("asking").ask("ask", "Well?", key="ok", timeout=60, default="nobody").edge(START, "ask")


def paused(rig):
    run, send = rig.start(ASKING)
    return run, rig.finish(run, send)["_interrupts"][0]["id"]


def test_a_run_is_due_from_its_submit_even_if_no_message_arrives(rig):
    run = rig.submit(parallel("a"))

    [send] = rig.wait(1)

    assert rig.finish(run, send)["_status"] == "done"


def test_a_fact_that_lands_between_read_and_commit_leaves_the_run_due(rig):
    run, a, b = rig.start(parallel("a", "b"))
    worker = rig.claim(b)
    rig.perform(a)
    rig.before("commit", lambda: worker.succeed(x=1))

    rig.advance(run)
    assert run.status() == "running"
    rig.wait(0)

    assert run.result(0)["x"] == 1


def test_a_stream_of_facts_does_not_starve_the_commit(rig):
    run, a, b = rig.start(parallel("a", "b"))
    talker = rig.claim(b)
    rig.perform(a)
    rig.database.around = lambda name, _, run: (name == "commit" and talker.emit(), run())[1]

    rig.advance(run)

    assert [event.node for event in rig.events(run, "node_end")] == ["a"]


def test_a_coordinator_that_was_overtaken_changes_nothing(rig):
    run = rig.submit(parallel("a"))
    winners = []
    rig.before("commit", lambda: Advancer(rig.database, winners.extend).advance(run._uid))

    assert rig.advance(run) == []

    assert rig.finish(run, *winners)["_path"] == ["a"]
    assert len(rig.events(run, "graph_start")) == 1


def test_a_whole_run_is_the_same_when_every_reply_is_lost(rig):
    def talk(state, ctx):
        ctx.emit("hello")
        return {"x": ctx.step("once", lambda: 1)}

    rig.lose_replies()
    run, send = rig.start(parallel("a", fn=talk))

    assert rig.perform(send)
    assert rig.finish(run)["x"] == 1
    assert [len(rig.events(run, kind)) for kind in ("graph_start", "node_start", "node_stream", "node_end")] == [1] * 4
    assert len(rig.client.runs()) == 1


def test_a_replayed_answer_is_accepted_even_after_the_run_has_moved_on(rig):
    run, question = paused(rig)
    rig.lose_replies(meanwhile=lambda: rig.finish(run) if run.status() == "running" else None)

    run.answer(question, "yes")

    assert run.result(0)["ok"] == "yes"


def test_a_replayed_retry_gives_one_turn(rig):
    run, send = rig.start(parallel("a", fn=lambda state: 1 / 0))
    rig.finish(run, send)
    rig.lose_replies(meanwhile=lambda: rig.finish(run))

    run.retry()

    assert rig.finish(run)["_path"] == ["a", "a"]


def test_of_an_answer_and_its_timeout_the_first_wins(rig):
    late, question = paused(rig)
    rig.database.time += 61
    rig.steps.sweep(10)
    with pytest.raises(InterruptAlreadyResolved):
        late.answer(question, "yes")
    assert rig.finish(late)["ok"] == "nobody"

    timely, question = paused(rig)
    timely.answer(question, "yes")
    rig.database.time += 61
    assert rig.finish(timely, *rig.wait(0))["ok"] == "yes"


def test_after_an_answer_an_older_commit_does_not_show_the_run_as_paused(rig):
    run, ask, other = rig.start(Graph("g").ask("ask", "Well?", key="ok").node("other").edge(START, "ask", "other"))
    rig.perform(ask)
    rig.advance(run)
    rig.perform(other)
    rig.before("commit", lambda: run.answer(run.interrupts()[0].id, 1))

    rig.advance(run)

    assert run.status() == "running"
    assert rig.finish(run)["ok"] == 1


def test_a_cancel_that_loses_to_the_last_node_leaves_one_final_status(rig):
    run, send = rig.start(parallel("a"))
    rig.perform(send)
    rig.before("commit", run.cancel)

    rig.advance(run)
    rig.wait(0)

    assert run.status() == "done"
    assert [event.status for event in rig.events(run, "graph_end")] == ["done"]


def test_a_report_that_came_too_late_does_not_spoil_a_retry(rig):
    run, send = rig.start(parallel("a"))
    run.cancel()
    rig.before("commit", lambda: rig.claim(send))
    while run.status() == "running":
        rig.advance(run)
    rig.before("request", lambda: rig.advance(run))

    run.retry()

    assert rig.finish(run)["_status"] == "done"


@pytest.mark.parametrize("stop", ["cancel", "timeout", "deadline"])
def test_a_step_that_was_acknowledged_stays_journalled_although_its_node_was_about_to_be_stopped(rig, stop):
    run, send = rig.start(
        parallel("a", timeout=5 if stop == "timeout" else None), deadline=6 if stop == "deadline" else 99
    )
    worker = rig.claim(send)
    rig.advance(run)
    if stop == "cancel":
        run.cancel()
    else:
        rig.database.time += 7
        rig.steps.sweep(10)

    assert worker.journal("paid")
    rig.finish(run)
    run.retry()

    assert rig.claim(*rig.advance(run)).claim.task.steps == 1


def test_of_two_retries_at_once_one_is_refused(rig):
    run, send = rig.start(parallel("a", fn=lambda state: 1 / 0))
    rig.finish(run, send)
    rig.before("request", lambda: (run.retry(), rig.finish(run)))

    with pytest.raises(RunConflict, match="someone else"):
        run.retry()


@pytest.mark.parametrize(("width", "is_left"), [(499, False), (500, True)])
def test_a_wide_map_is_topped_up_by_the_sweep_and_not_at_each_message(rig, width, is_left):
    graph = Graph("g").map("all", abs, over="items", key="out", concurrency=width).edge(START, "all")
    _, first, *_ = rig.start(graph, {"items": [0] * (width + 1)})
    rig.perform(first)

    rig.coordinator.hear(first.uid)

    assert [len(rig.wait(0)), len(rig.wait(0.1))] == ([0, 1] if is_left else [1, 0])


def test_a_branch_beside_a_wide_map_does_not_wait_for_the_sweep(rig):
    graph = Graph("g").map("all", abs, over="items", key="out").edge(START, "all", "beside")
    graph.node("beside", Graph("beside").node("a").node("b").edge(START, "a").edge("a", "b"))
    _, *sends = rig.start(graph, {"items": [0] * 600})
    rig.perform(min(sends, key=lambda send: send.priority))

    rig.coordinator.hear(sends[0].uid)

    assert len(rig.wait(0)) == 1
