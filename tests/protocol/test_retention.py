"""Expiry, deleting, and retired versions."""

import pytest

from tests.protocol.rig import parallel
from wavegraph import START, Graph, RunConflict, UnknownRun
from wavegraph.model.limits import Limit
from wavegraph.store.members import Member, Members

WEEK = 7 * 86_400
LIMIT = Limit("api", concurrent=1)
BUSY = (
    Graph("busy")
    .ask("ask", "Well?", key="ok", timeout=10 * WEEK)
    .node("big", lambda state: {"text": "x" * 1000})
    .node("running", limit=LIMIT, timeout=100)
    .node("waiting", limit=LIMIT)
    .node("sent")
    .edge(START, "ask", "big", "running", "waiting", "sent")
)
SHARED = {"submitted", "asked", "turns", "sweep", "queue:coordinators"}


def lasting(rig):
    """All but the counters, and the messages that a coordinator would have consumed."""
    contents = rig.database.contents()
    return {key: members for key, members in contents.items() if key not in SHARED and not key.endswith(":metrics")}


def ids(rig):
    return sorted(run.id for run in rig.client.runs())


def test_ended_runs_expire_and_others_never(rig):
    done, send = rig.start(parallel("a"), run_id="done")
    rig.finish(done, send)
    paused, *sends = rig.start(BUSY, run_id="paused")
    assert rig.finish(paused, *sends)["_status"] == "paused"
    rig.start(parallel("a"), run_id="running")

    rig.database.time += WEEK - 1
    rig.retention.collect(WEEK)
    assert ids(rig) == ["done", "paused", "running"]
    rig.database.time += 2
    rig.retention.collect(WEEK)

    assert ids(rig) == ["paused", "running"]
    with pytest.raises(UnknownRun, match="expired or was deleted"):
        done.result(0)


def test_a_retry_just_before_expiry_keeps_the_run_and_starts_its_time_afresh(rig):
    run, send = rig.start(parallel("a", fn=lambda state: 1 / 0))
    rig.finish(run, send)
    rig.database.time += WEEK + 1
    rig.before("delete", lambda: (run.retry(), rig.finish(run)))

    rig.retention.collect(WEEK)

    assert run.result(0)["_path"] == ["a", "a"]


def test_a_backlog_of_expired_runs_goes_in_portions(rig):
    rig.publish(parallel("a"))
    before = lasting(rig)
    for _ in range(60):
        run = rig.client.submit("g")
        run.cancel()
        rig.advance(run)
    rig.database.time += WEEK + 1

    assert [rig.retention.collect(WEEK) for _ in range(2)] == [True, False]

    assert lasting(rig) == before


def test_a_run_that_has_not_ended_is_deleted_only_by_force_and_leaves_nothing(rig):
    rig.publish(BUSY)
    before = lasting(rig)
    run, ask, big, running, waiting, sent = rig.start(BUSY, {"_key": "secret"}, deadline=1000)
    rig.perform(ask)
    rig.perform(big)
    worker, _ = rig.claim(running), rig.claim(waiting)
    rig.advance(run)
    worker.emit()
    with pytest.raises(RunConflict, match="running"):
        rig.retention.delete(run._uid)

    for _ in range(2):
        rig.retention.delete(run._uid, force=True)

    assert not rig.claim(sent)
    assert not worker.succeed()
    worker.renew("dead")
    rig.wait(2)
    assert lasting(rig) == before


def test_a_coordinator_that_read_the_run_before_it_was_deleted_does_not_bring_it_back(rig):
    run = rig.submit(parallel("a"))
    rig.before("commit", lambda: rig.retention.delete(run._uid, force=True))

    assert rig.advance(run) == []

    assert run._uid not in str(lasting(rig))


def test_a_delete_that_its_caller_did_not_finish_is_finished_by_a_coordinator(rig):
    rig.publish(parallel("a"))
    before = lasting(rig)
    run = rig.client.submit("g")
    chords = [f"{run._uid}.{number}" for number in range(2500)]
    rig.redis.sadd(rig.key("run", run._uid, "chords"), *chords)
    rig.redis.mset({rig.key("chord", f"celery-taskset-meta-{chord}.s"): 1 for chord in chords})

    assert rig.database.script("delete", uid=run._uid, ended_for=None, expected=None, audit_entry=None) == "more"
    while rig.retention.collect(WEEK):
        pass

    assert lasting(rig) == before


def test_unfinished_runs_are_indexed_by_version(rig):
    failing = parallel("a", fn=lambda state: 1 / 0)
    old = rig.publish(failing)
    run, send = rig.start(failing)
    assert rig.retention.unfinished(old) == {run._uid}
    rig.finish(run, send)
    assert rig.retention.unfinished(old) == set()

    new = rig.publish(parallel("a", retries=1))
    run.retry()
    rig.advance(run)

    assert (rig.retention.unfinished(old), rig.retention.unfinished(new)) == (set(), {run._uid})


def test_a_version_goes_once_it_has_no_run_and_no_worker_and_is_not_the_newest(rig):
    with_run = rig.publish(parallel("a"))
    rig.client.submit("g")
    with_worker, unused, newest = (rig.publish(parallel(name)) for name in "bcd")
    rig.redis.lpush(rig.key("queue", f"g.{unused}.default/3"), "a stale message")
    rig.retention.collect(WEEK)
    assert unused in str(lasting(rig))

    rig.database.time += WEEK + 1
    Members(rig.database).beat(Member("worker", graphs={"g": with_worker}), 10)
    rig.retention.collect(WEEK)

    assert lasting(rig)["topologies"] == sorted([with_run, with_worker, newest])
    assert unused not in str(lasting(rig))


def test_a_version_that_comes_into_use_while_it_is_being_retired_stays(rig):
    old, _ = rig.publish(parallel("a")), rig.publish(parallel("b"))
    rig.database.time += WEEK + 1
    rig.before("retire", lambda: rig.publish(parallel("a")))

    rig.retention.collect(WEEK)

    assert old in lasting(rig)["topologies"]
