"""`ctx.task` on a set clock: polls, timeouts, revokes and the races between them."""

from contextlib import suppress

import pytest

from tests.celery_tasks.conftest import Shop
from tests.protocol.rig import LEASE, parallel
from tests.simulation import invariants
from wavegraph import Limit, ResultTimeout, Suspended
from wavegraph.client import migration
from wavegraph.model.facts import Migrated
from wavegraph.store.members import Member, Members
from wavegraph.store.runs import Request


class Death(BaseException):
    pass


def adder(shop, patience=None, starts=None, **options):
    def add(state, ctx):
        (starts if starts is not None else []).append(ctx.attempt)
        return {"sum": ctx.task(shop.add.s(1, 2), patience)}

    return parallel("add", fn=add, **options)


def serve(rig, run, seconds=0, *sends, stride=1):
    """Be the workers and the coordinator for that long. Returns how many tasks the workers got."""
    end, waiting, count = rig.database.time + seconds, list(sends), 0
    while True:
        waiting += rig.advance(run)
        while waiting:
            count += 1
            rig.perform(waiting.pop(0))
            waiting += rig.advance(run)
        assert invariants.check(record_of(rig, run)) == []
        if rig.database.time >= end:
            return count
        rig.database.time += stride
        waiting += rig.wait(0)


def record_of(rig, run):
    return rig.client._cluster.runs.glance(run._uid).record


def watches(rig, run):
    return [name for name in record_of(rig, run).rows if name.startswith("watch/")]


def sizes(rig):
    length = {"hash": rig.redis.hlen, "set": rig.redis.scard, "zset": rig.redis.zcard, "list": rig.redis.llen}
    keys = [key for key in rig.redis.scan_iter(rig.key("*")) if "queue:" not in key]
    return {key: length.get(rig.redis.type(key), lambda _: 1)(key) for key in keys}


def test_polls_back_off_run_no_node_and_leave_nothing_behind(rig, shop):
    starts = []
    run = rig.submit(adder(shop, starts=starts, timeout=5, limit=Limit("one", concurrent=1)))
    serve(rig, run, 150, stride=10)
    before = sizes(rig)
    assert len(watches(rig, run)) == 1

    assert serve(rig, run, 600, stride=10) <= 20
    assert sizes(rig) == before and starts == [1]

    shop.finish(3)
    serve(rig, run, 30, stride=10)

    assert run.result(0)["sum"] == 3 and starts == [1, 1]
    assert len(shop.sent) == 1 and shop.revoked == [] and not watches(rig, run)


def test_a_timeout_revokes_the_task_and_the_next_attempt_sends_another(rig, shop):
    run = rig.submit(adder(shop, 5, retries=1, backoff=0))

    serve(rig, run, 13)

    assert "'add' gave no result within timeout=5; its state was PENDING" in run.result(0)["errors"]["add"]
    assert shop.revoked == shop.sent and len(set(shop.sent)) == 2


def test_a_task_that_ends_between_its_last_poll_and_its_timeout_counts(rig, shop):
    run = rig.submit(adder(shop, 100))
    serve(rig, run, 99, stride=3)
    shop.finish(3)

    serve(rig, run, 1)

    assert run.result(0)["sum"] == 3


@pytest.mark.parametrize(
    ("expires", "countdown", "timeout"), [(100, 0, 90), (None, 0, 77_760), (0, 0, 77_760), (100, 500, 590)]
)
def test_the_default_timeout_is_below_the_life_of_a_result(rig, expires, countdown, timeout):
    shop = Shop(result_expires=expires)
    run = rig.submit(parallel("add", fn=lambda state, ctx: ctx.task(shop.add.s(1, 2).set(countdown=countdown))))

    serve(rig, run)

    [event] = rig.events(run, "node_wait")
    assert (event.until - event.time).total_seconds() == pytest.approx(timeout)


@pytest.mark.parametrize(("dies_before_report", "messages"), [(1, 1), (2, 2), (3, 1)])
def test_only_a_crash_between_sending_and_recording_sends_it_twice(rig, shop, dies_before_report, messages):
    run, send = rig.start(adder(shop))
    reports = []

    def around(name, arguments, call):
        reports.extend([name] * (name == "report"))
        if len(reports) >= dies_before_report:
            raise Death
        return call()

    rig.database.around = around
    with suppress(Death):
        rig.perform(send)
    del rig.database.around

    serve(rig, run, 3 * LEASE)
    shop.finish(3)
    serve(rig, run, 30, stride=10)

    assert run.result(0)["sum"] == 3
    assert len(shop.sent) == messages and len(set(shop.sent)) == 1 and shop.revoked == []


@pytest.mark.parametrize("before_report", [1, 2, 3])
@pytest.mark.parametrize("is_seen_at_once", [False, True])
def test_a_cancel_at_any_moment_revokes_what_was_sent(rig, shop, before_report, is_seen_at_once):
    run, send = rig.start(adder(shop))
    reports, sends = [], []

    def around(name, arguments, call):
        reports.extend([name] * (name == "report"))
        if len(reports) == before_report:
            del rig.database.around
            run.cancel()
            sends.extend(rig.advance(run) if is_seen_at_once else ())
        return call()

    rig.database.around = around
    rig.perform(send)
    serve(rig, run, 0, *sends)

    assert run.result(0)["_status"] == "cancelled"
    assert shop.revoked == shop.sent and len(shop.sent) == (before_report > 1 or not is_seen_at_once)


def test_a_revoke_outlives_its_run_a_dead_worker_and_a_broker_that_is_away(rig, shop, monkeypatch):
    run = rig.submit(adder(shop), deadline=5)
    serve(rig, run, 4)
    *_, revoke = rig.wait(1)
    assert run.result(0)["_status"] == "failed"

    assert rig.claim(revoke, "doomed")
    with monkeypatch.context() as patch:
        patch.setattr(shop.app.control, "broadcast", lambda *_, **__: 1 / 0)
        serve(rig, run, 3 * LEASE)
    assert shop.revoked == []
    serve(rig, run, 30, stride=10)

    assert shop.revoked == shop.sent and not watches(rig, run)
    assert len(rig.events(run, "graph_end")) == 1


def test_a_retry_after_a_cancel_sends_a_new_task_even_if_it_races_with_the_revoke(rig, shop):
    run = rig.submit(adder(shop))
    serve(rig, run)
    run.cancel()
    [revoke] = rig.advance(run)

    rig.before("request", lambda: serve(rig, run, 0, revoke))
    run.retry()
    serve(rig, run)
    shop.finish(3)
    serve(rig, run, 1)

    assert run.result(0)["sum"] == 3
    assert len(set(shop.sent)) == 2 and shop.revoked == shop.sent[:1]


def test_a_backend_that_is_away_is_waited_for_and_shown(rig, shop, monkeypatch):
    def refuse(backend, task_id):
        raise ConnectionError("redis://:secret@host")

    run = rig.submit(adder(shop))
    with monkeypatch.context() as patch:
        patch.setattr(type(shop.app.backend), "_get_task_meta_for", refuse)  # Each thread has a backend of its own.
        serve(rig, run, 10)

    [text] = [finding.text for finding in run.explain().findings if finding.kind == "wait"]
    assert f"add[{shop.sent[0]}]" in text and "The last poll failed: ConnectionError." in text

    shop.finish(3)
    serve(rig, run, 10)

    assert run.result(0)["sum"] == 3


def test_polls_move_to_the_new_version_with_their_run(rig, shop):
    run = rig.submit(adder(shop))
    serve(rig, run)
    [unserved] = rig.wait(1)
    version = rig.publish(adder(shop, queue="other"))
    shop.finish(3)

    Members(rig.database).beat(Member("worker", graphs={"g": version}), LEASE)
    with pytest.raises(ResultTimeout):
        migration.migrate(rig.client._cluster, None, [run.id], unpin=False, timeout=0)
    [poll] = rig.advance(run)

    assert poll.queue.endswith(".other") and not rig.claim(unserved)
    assert rig.finish(run, poll)["sum"] == 3 and len(shop.sent) == 1


@pytest.mark.parametrize(("moves_before_report", "messages"), [(1, 1), (2, 2), (3, 1), (None, 1)])
def test_a_deploy_during_the_send_keeps_the_tasks_id(rig, shop, moves_before_report, messages):
    run, send = rig.start(adder(shop))
    claimed, reports = run.describe().version, []
    version = rig.publish(adder(shop, queue="other"))

    def around(name, arguments, call):
        reports.extend([name] * (name == "report"))
        if name == "report" and len(reports) == 1:
            rig.client._cluster.runs.request(run._uid, Request(Migrated(source=claimed, version=version)))
        if name == "report" and len(reports) == moves_before_report:
            while record_of(rig, run).run.version != version:
                rig.advance(run)
        return call()

    rig.database.around = around
    rig.perform(send)
    del rig.database.around
    serve(rig, run, 2)
    shop.finish(3)
    serve(rig, run, 2)

    assert (run.result(0)["sum"], run.describe().version) == (3, version)
    assert len(shop.sent) == messages and len(set(shop.sent)) == 1 and shop.revoked == []


def test_a_send_that_is_reported_after_the_nodes_timeout_is_revoked_and_the_next_attempt_sends_another(rig, shop):
    run, send = rig.start(adder(shop, timeout=5, retries=1, backoff=0))

    def overrun():
        rig.advance(run)
        rig.database.time += 6
        rig.steps.sweep(LEASE)

    rig.before("report", overrun)
    rig.perform(send)
    serve(rig, run, 2)

    assert len(set(shop.sent)) == 2 and set(shop.revoked) == {shop.sent[0]}


def test_a_task_that_is_sent_and_never_awaited_is_revoked_at_the_nodes_timeout(rig, shop):
    sends = []

    def slow(state, ctx):
        with suppress(Suspended):
            ctx.task(shop.add.s(1, 2))
        sends.extend(rig.wait(6))

    run, send = rig.start(parallel("slow", fn=slow, timeout=5))
    rig.perform(send)
    serve(rig, run, 0, *sends)

    assert "TimeoutError" in run.result(0)["errors"]["slow"] and shop.revoked == shop.sent != []


def test_a_later_attempt_repeats_only_the_task_that_failed_and_may_change_its_arguments(rig, shop):
    def twice(state, ctx):
        return {"sum": ctx.task(shop.add.s(ctx.task(shop.add.s(1, 2)), ctx.attempt))}

    run = rig.submit(parallel("twice", fn=twice, retries=1, backoff=0))
    serve(rig, run)
    shop.finish(3)
    serve(rig, run, 1)
    shop.app.backend.mark_as_failure(shop.sent[-1], KeyError("a"))
    serve(rig, run, 2)
    shop.finish(5)
    serve(rig, run, 2)

    assert run.result(0)["sum"] == 5 and len(set(shop.sent)) == len(shop.sent) == 3


def test_a_revoke_in_the_middle_of_a_chain_fails_it(rig, shop):
    run = rig.submit(parallel("add", fn=lambda state, ctx: ctx.task(shop.add.s(1, 2) | shop.add.s(3))))
    serve(rig, run)
    shop.app.backend.mark_as_revoked(shop.sent[0], "expired")

    serve(rig, run, 1)

    assert run.result(0)["errors"]["add"] == "TaskFailed: the task 'add' failed: TaskRevokedError: expired"
