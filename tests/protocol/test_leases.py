"""Tokens, lost leases and lost messages."""

import pytest

from tests.protocol.rig import LEASE, parallel, queue_key, snapshot
from wavegraph import RedisUnavailable, request_human_input
from wavegraph.coordinator.advance import Advancer
from wavegraph.model.routing import RECOVERY_PRIORITY
from wavegraph.store.members import Member, Members


def restarted(rig, run):
    rig.outlast_lease()
    [send] = rig.advance(run)
    return send


def test_a_repeated_message_starts_nothing(rig):
    _, send = rig.start(parallel("a"))
    first = rig.claim(send)

    assert not rig.claim(send)
    assert first.succeed()
    assert not rig.claim(send)


def test_a_replaced_token_is_refused(rig):
    run, send = rig.start(parallel("a"))
    old = rig.claim(send, "old")
    new = rig.claim(restarted(rig, run), "new")

    assert (old.renew(), old.journal("step"), old.succeed(by="old")) == (False, False, False)
    assert new.succeed(by="new")
    assert rig.finish(run)["by"] == "new"


def test_a_token_is_valid_until_it_is_replaced(rig):
    run, send = rig.start(parallel("a"))
    slow = rig.claim(send)
    again = restarted(rig, run)

    assert slow.renew()
    assert not rig.claim(again)
    assert slow.succeed(by="slow")
    assert rig.finish(run)["by"] == "slow"


def test_a_new_start_gets_all_that_the_old_worker_journalled(rig):
    run, send = rig.start(parallel("a"))
    slow = rig.claim(send)
    rig.outlast_lease()
    rig.before("commit", lambda: (slow.journal("paid"), rig.outlast_lease()))

    [again] = rig.advance(run) + rig.advance(run)

    assert rig.claim(again).claim.task.steps == 1


def test_a_late_message_or_outcome_does_not_touch_a_retried_run(rig):
    run, send = rig.start(parallel("a"))
    old = rig.claim(send)
    run.cancel()
    rig.advance(run)
    run.retry()
    [again] = rig.advance(run)

    assert not rig.claim(send)
    assert not old.succeed(by="old")
    assert "by" not in rig.finish(run, again)


def test_a_late_message_does_not_touch_a_new_run_with_the_same_id(rig):
    old, late = rig.start(parallel("a"), run_id="order")
    rig.retention.delete(old._uid, force=True)
    _, send = rig.start(parallel("a"), run_id="order")

    assert not rig.claim(late)
    assert rig.claim(send)


def test_a_token_from_before_a_rollback_is_refused(own_rig):
    run, send = own_rig.start(parallel("a"))
    roll_back = snapshot(own_rig)
    old = own_rig.claim(send)
    roll_back()
    new = own_rig.claim(send)

    old.succeed(by="old")
    new.succeed(by="new")

    assert own_rig.finish(run)["by"] == "new"


def test_a_record_cached_before_a_rollback_is_not_taken_for_the_current_one(own_rig):
    rig = own_rig
    run, a, b = rig.start(parallel("a", "b"))
    roll_back = snapshot(rig)
    rig.claim(a).succeed(a="forgotten")
    rig.advance(run)
    roll_back()
    rig.claim(b).succeed(b="kept")
    Advancer(rig.database, print).advance(run._uid)  # as many commits as the first coordinator remembers
    rig.claim(a).succeed(a="kept")

    result = rig.finish(run)

    assert (result["a"], result["b"]) == ("kept", "kept")


def test_only_the_lost_task_is_sent_again_as_the_same_member_of_its_chord(rig):
    _, a, b = rig.start(parallel("a", "b"))
    worker = rig.claim(a)

    [again] = rig.wait(2, renewing=[worker])

    assert again == b._replace(priority=RECOVERY_PRIORITY, stamp=again.stamp)
    assert float(again.stamp) > float(b.stamp)


def test_a_task_whose_lease_ran_out_goes_ahead_of_every_priority(rig):
    run, send = rig.start(parallel("a"), priority="high")
    rig.claim(send)

    again = restarted(rig, run)

    assert again.priority < send.priority
    assert (again.task_id, again.chord, again.position) == (send.task_id, send.chord, send.position)


def test_a_backlog_is_not_sent_again(rig):
    _, *sends = rig.start(parallel("a", "b", "c"))
    rig.enqueue(*sends)

    assert rig.wait(60) == []


def test_a_message_that_left_a_backlog_and_was_never_claimed_is_sent_again(rig):
    _, *sends = rig.start(parallel("a", "b", "c"))
    rig.enqueue(*sends)
    rig.redis.rpop(queue_key(rig.database, sends[0]))

    assert [send.task_id for send in rig.wait(2)] == [sends[0].task_id]


@pytest.mark.parametrize("queued_for", range(30, 35))
def test_a_message_has_half_a_lease_to_get_from_its_queue_to_a_slot_and_is_replaced_within_one(rig, queued_for):
    _, send = rig.start(parallel("a"))
    rig.enqueue(send)
    rig.wait(queued_for, lost_after=None)
    rig.redis.rpop(queue_key(rig.database, send))

    assert rig.wait(LEASE / 2, lost_after=None) == []
    assert [again.task_id for again in rig.wait(LEASE / 2, lost_after=None)] == [send.task_id]


def test_more_lost_tasks_than_one_sweep_sends_do_not_wait_for_another_check(rig, monkeypatch):
    monkeypatch.setattr("wavegraph.store.steps._MOST_IN_A_SWEEP", 4)  # A sweep sends three times as many.
    rig.start(parallel(*(f"n{number}" for number in range(25))))

    assert [len(rig.wait(seconds)) for seconds in (2, 0, 0)] == [12, 12, 1]


def test_sweeps_slow_down_a_second_after_the_last_task(rig):
    run, send = rig.start(parallel("a"))
    busy = rig.steps.sweep(LEASE).pause
    rig.finish(run, send)
    rig.database.time += 1

    assert busy < rig.steps.sweep(LEASE).pause == 1


def test_lost_leases_hand_backs_and_pauses_cost_no_attempt(rig):
    run, send = rig.start(parallel("a", fn=lambda state, ctx: {"got": [request_human_input("Well?"), ctx.attempt]}))
    for _ in range(5):
        rig.claim(send).renew("handed_back")
        [send] = rig.advance(run)
    for _ in range(2):
        rig.claim(send)
        send = restarted(rig, run)
    [question] = rig.finish(run, send)["_interrupts"]
    run.answer(question["id"], "yes")

    assert rig.finish(run)["got"] == ["yes", 1]


def test_a_node_that_loses_three_starts_fails_whatever_retries_it_has(rig):
    run, send = rig.start(parallel("a", retries=10))
    for _ in range(2):
        rig.claim(send).renew("dead")
        [send] = rig.advance(run)
    rig.claim(send).renew("dead")

    assert rig.finish(run)["errors"]["a"].startswith("WorkerLost")


def test_after_a_gap_in_the_sweep_leases_get_one_more_period(rig):
    _, living, dead = rig.start(parallel("a", "b"))
    rig.wait(2 * LEASE, renewing=[survivor := rig.claim(living), rig.claim(dead)])

    rig.database.time += 100 * LEASE

    assert rig.wait(LEASE - 1) == []
    assert [send.task_id for send in rig.wait(2, renewing=[survivor])] == [dead.task_id]


def test_renewing_cancelling_and_deleting_work_when_redis_is_full(own_rig):
    rig = own_rig
    run, send = rig.start(parallel("a"))
    worker = rig.claim(send)
    rig.redis.config_set("maxmemory", 1)
    with pytest.raises(RedisUnavailable, match="full"):
        rig.client.submit("g")
    with pytest.raises(RedisUnavailable, match="full"):
        run.signal("paid")
    assert not rig.redis.hexists(rig.key("run", run._uid), "signals")

    Members(rig.database).beat(Member("worker"), LEASE)
    assert rig.wait(3 * LEASE, renewing=[worker]) == []
    assert run.cancel()
    assert rig.finish(run)["_status"] == "cancelled"
    assert not worker.renew()
    rig.retention.delete(run._uid)
    assert rig.client.runs() == []


def test_a_claim_withdrawn_before_its_reply_came_leaves_nothing_for_the_heartbeat_to_stop(rig):
    run, send = rig.start(parallel("a"))
    rig.lose_replies(meanwhile=lambda: (run.cancel(), rig.advance(run)))

    assert not rig.claim(send, "w")

    assert not rig.redis.exists(rig.key("holdings", "w"))
