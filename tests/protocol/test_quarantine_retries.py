"""A quarantined run has not ended for the engine, so its retry meets tasks and waits that are still live."""

import pytest

from tests.protocol.rig import parallel
from wavegraph import START, Graph, Limit
from wavegraph.coordinator.advance import Advancer
from wavegraph.coordinator.budget import WIDE


def quarantine(rig, run):
    run.signal("unread")  # Only a run with a fact in its inbox can be quarantined.
    for _ in range(3):
        rig.steps.record_error(run._uid, "it broke")


def recover(rig, run):
    """The step for the quarantine, that for the retry, and those for any timers. Returns what they have sent."""
    return [*rig.advance(run), *rig.advance(run), *rig.wait(0.1)]


@pytest.mark.parametrize("node", ["a", "a:undo"])
def test_a_retry_after_a_deploy_sends_the_tasks_to_the_new_version(rig, node):
    run, send = rig.start(parallel("a", fn=lambda state: 1 / 0, undo=lambda state: None))
    if node == "a:undo":
        rig.perform(send)
        rig.advance(run)
    quarantine(rig, run)
    version = rig.publish(parallel("a", undo=lambda state: None, retries=1))

    run.retry()
    served = [send for send in recover(rig, run) if version in send.queue]

    result = rig.finish(run, *served)
    assert (result["_status"], result["_undone"]) == (("done", []) if node == "a" else ("failed", ["a"]))


def test_a_fresh_retry_withdraws_the_open_waits(rig):
    run, send = rig.start(parallel("a", fn=lambda state, ctx: ctx.sleep(60)))
    rig.perform(send)
    rig.advance(run)
    quarantine(rig, run)

    run.retry(fresh=True)
    for send in recover(rig, run):
        rig.perform(send)
    run.cancel()

    assert rig.finish(run)["_status"] == "cancelled"
    assert [end.outcome for end in rig.events(run, "node_wait_end")] == ["withdrawn", "withdrawn"]
    assert not rig.redis.exists(rig.key("timers"))


def test_a_fresh_retry_leaves_no_charge_under_a_key_that_is_not_undone(rig):
    charged, refunded = set(), set()

    def charge(state, ctx):
        charged.add(ctx.idempotency_key)
        raise ValueError

    graph = Graph("g").node("a", charge, undo=lambda state, ctx: refunded.add(ctx.undoing.idempotency_key))
    run, _ = rig.start(graph.edge(START, "a"))
    quarantine(rig, run)

    run.retry(fresh=True)
    [old] = rig.advance(run)
    rig.before("commit", lambda: rig.perform(old))

    assert rig.finish(run, *recover(rig, run))["_status"] == "failed"
    assert charged == refunded and len(charged) == 2


def test_a_visit_that_is_claimed_while_the_facts_from_before_the_retry_are_applied_is_undone(rig):
    graph = Graph("g").node("a", lambda state: None).node("b", lambda state: None, undo=lambda state: None)
    run, a = rig.start(graph.edge(START, "a").edge("a", "b"))
    rig.perform(a)
    run.cancel()
    quarantine(rig, run)
    run.retry()

    sends = []
    Advancer(rig.database, sends.extend, budget=WIDE._replace(facts=2)).advance(run._uid)
    assert rig.perform(*sends)

    assert rig.finish(run, *recover(rig, run))["_undone"] == ["b"]


def test_a_task_that_is_still_stopping_keeps_its_permit_through_the_retry(rig):
    run, send = rig.start(parallel("a", limit=Limit("one", concurrent=1), undo=lambda state: None))
    old = rig.claim(send)
    quarantine(rig, run)

    run.retry()
    [new] = recover(rig, run)

    assert not rig.claim(new)
    old.renew("dead")
    assert rig.finish(run, *rig.wait(1))["_status"] == "done"
