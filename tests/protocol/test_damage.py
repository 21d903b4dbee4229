"""Whatever is wrong with one run stays with that run, and is reported."""

import json
from contextlib import suppress

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import DamagedRecord, RedisUnavailable
from wavegraph.model.outbox import SPANS
from wavegraph.model.spans import Span
from wavegraph.store.streams import Stream


def task_state_with(**changes):
    def damage(redis, key):
        for task_id, text in redis.hgetall(f"{key}:holds").items():
            redis.hset(f"{key}:holds", task_id, json.dumps(json.loads(text) | changes))

    return damage


def replaced(part):
    return lambda redis, key: redis.set(f"{key}:{part}", "junk")


DAMAGE = {
    "a row": lambda redis, key: redis.hset(key, mapping={"run/": "{", "revision": "other"}),
    "a missing row": lambda redis, key: (redis.hdel(key, "scope/0"), redis.hset(key, "revision", "other")),
    "the format": lambda redis, key: redis.hset(key, "format", "junk"),
    "a counter": lambda redis, key: redis.hset(key, "consumed", "junk"),
    "a fact": lambda redis, key: redis.rpush(f"{key}:inbox", '1 0 {"type":"woke"}'),
    "a fact's stamp": lambda redis, key: redis.rpush(f"{key}:inbox", "junk"),
    "a task state's JSON": lambda redis, key: redis.hset(f"{key}:holds", mapping={"1": "{", "2": "7"}),
    "a task state's queue": task_state_with(line=None),
    "a task state's status": task_state_with(state="junk"),
    "a task state's quota": task_state_with(quota={"key": 1}),
    "missing task states": lambda redis, key: redis.delete(f"{key}:holds"),
    **{f"the type of the {part}": replaced(part) for part in ("inbox", "holds", "orders", "events", "timers")},
}


def two_runs(rig):
    """Each with a task that is running, one whose message is lost, and a timer."""
    runs = []
    for _ in range(2):
        run, held, _ = rig.start(parallel("a", "b", timeout=15), deadline=60)
        runs.append((run, rig.claim(held)))
        rig.advance(run)
    return runs


def carry_on(rig, seconds):
    for _ in range(seconds):
        for send in rig.wait(1):
            rig.perform(send)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_fails_its_own_run_and_no_other(rig, damage):
    (bad, _), (good, _) = two_runs(rig)

    damage(rig.redis, rig.key("run", bad._uid))
    carry_on(rig, 2 * LEASE)

    assert good.result(0)["_status"] == "done"
    assert rig.redis.hget(rig.key("run", bad._uid), "status") == "failed"
    with pytest.raises(DamagedRecord, match="damaged"):
        bad.result(0)
    rig.retention.delete(bad._uid)
    rig.wait(60)
    assert bad._uid not in str({key: value for key, value in rig.database.contents().items() if "queue" not in key})


def test_a_record_that_is_no_hash_holds_up_no_other_run(rig):
    (bad, _), (good, _) = two_runs(rig)

    rig.redis.set(rig.key("run", bad._uid), "junk")
    rig.redis.zadd(rig.key("due"), {bad._uid: 0})
    for name in ("leases", "timers"):
        rig.redis.zadd(rig.key(name), {"junk": 0})
    carry_on(rig, 2 * LEASE)

    assert good.result(0)["_status"] == "done"
    assert not rig.redis.exists(rig.key("due"), rig.key("leases"))


@pytest.mark.parametrize("damage", [task_state_with(line=None), replaced("holds")])
def test_a_damaged_task_state_does_not_cost_a_worker_its_other_leases(rig, damage):
    (bad, bad_worker), (_, worker) = two_runs(rig)
    damage(rig.redis, rig.key("run", bad._uid))

    unwanted = worker.leases.renew({bad_worker.lease.token: "alive", worker.lease.token: "alive"})

    assert unwanted == [bad_worker.lease.token]


def test_a_retry_repairs_a_damaged_task_state(rig):
    run, a, b = rig.start(parallel("a", "b"))
    rig.claim(a).succeed(kept=True)
    task_state_with(line=None)(rig.redis, rig.key("run", run._uid))
    assert not rig.claim(b)
    assert run.status() == "failed"

    run.retry()

    result = rig.finish(run, *rig.advance(run))
    assert (result["_status"], result["kept"], result["_path"]) == ("done", True, ["a", "b"])


def test_a_run_in_a_newer_format_is_left_for_a_release_that_reads_it(rig, caplog):
    (newer, _), (good, _) = two_runs(rig)
    key = rig.key("run", newer._uid)
    states = rig.redis.hgetall(f"{key}:holds")
    rig.redis.hset(key, "format", 3)
    rig.redis.hset(f"{key}:holds", "1", '{"shape":"new"}')

    carry_on(rig, 2 * LEASE)

    assert good.result(0)["_status"] == "done"
    assert newer.status() == "running"
    assert "left to a newer coordinator" in caplog.text
    assert "left to a newer worker" in caplog.text
    with pytest.raises(DamagedRecord, match="Upgrade"):
        newer.result(0)
    with pytest.raises(DamagedRecord, match="Upgrade"):
        rig.retention.delete(newer._uid, force=True)
    rig.redis.hset(key, "format", 1)
    rig.redis.hset(f"{key}:holds", "1", states["1"])
    carry_on(rig, 4)
    assert list(newer.result(0)["errors"]) == ["a"]  # its timeout was not lost meanwhile


def test_a_fact_in_a_newer_format_is_kept(rig, caplog):
    (newer, _), (good, _) = two_runs(rig)
    inbox = rig.key("run", newer._uid, "inbox")
    rig.redis.rpush(inbox, "3 0 {}")

    carry_on(rig, 2 * LEASE)

    assert good.result(0)["_status"] == "done"
    assert (newer.status(), rig.redis.lindex(inbox, 0)) == ("running", "3 0 {}")
    assert "has format 3" in caplog.text


def test_spans_in_a_newer_format_are_kept_and_damaged_ones_dropped(rig, caplog):
    span, exported = Span("trace", "id", None, "name", 0), []
    for text in ("3 []", "3 []", "1 {", f"1 {SPANS.codec.dump([span])}"):
        rig.redis.xadd(rig.key("spans"), {"spans": text})
    outbox = Stream(rig.database, SPANS, LEASE)

    for _ in ("makes the group", "reads"):
        outbox.drain(lambda spans: exported.extend(spans) or True)

    assert exported == [span]
    assert [fields["spans"] for _, fields in rig.redis.xrange(rig.key("spans"))] == ["3 []", "3 []"]
    assert caplog.text.count("left to a newer coordinator") == 1


def raising(error):
    def interruption():
        raise error

    return interruption


def test_advance_is_tried_again_after_any_number_of_redis_errors(rig):
    run = rig.submit(parallel("a"))
    for _ in range(10):
        rig.before("commit", raising(RedisUnavailable("away")))
        with suppress(RedisUnavailable):
            rig.wait(2)

    assert rig.finish(run, *rig.wait(1))["_status"] == "done"


def test_another_error_fails_the_run_only_if_it_repeats(rig):
    run, send = rig.start(parallel("a"))
    worker = rig.claim(send)

    def stumble(times):
        worker.emit()
        for _ in range(times):
            rig.before("commit", raising(ZeroDivisionError("a bug")))
            rig.advance(run)
        rig.advance(run)

    stumble(2)
    stumble(2)
    assert run.status() == "running"
    stumble(3)

    with pytest.raises(DamagedRecord, match="ZeroDivisionError: a bug"):
        run.result(0)
    assert not worker.renew()


def test_an_error_counts_once_when_replayed_and_not_at_all_once_another_has_advanced_the_run(rig):
    run, send = rig.start(parallel("a"))
    rig.perform(send)
    rig.lose_replies()
    assert [rig.steps.record_error(run._uid, "a bug") for _ in range(2)] == [False, False]

    rig.advance(run)

    assert [rig.steps.record_error(run._uid, "a bug") for _ in range(3)] == [False] * 3
    assert run.result(0)["_status"] == "done"
