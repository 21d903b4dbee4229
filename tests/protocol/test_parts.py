"""No script is given more than its budget, however large a step, a fork or a delete is."""

import json
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from tests.protocol.rig import LEASE, parallel
from tests.simulation import invariants
from wavegraph import START, Graph, RedisUnavailable, RunConflict, request_human_input
from wavegraph.coordinator.advance import Advancer
from wavegraph.model import formats
from wavegraph.model.commands import Stop, Wake
from wavegraph.model.facts import FACT, Journalled, Migrated
from wavegraph.store.members import Member
from wavegraph.store.metrics import Metrics
from wavegraph.store.migrations import Migrations

NAMES = [f"n{number}" for number in range(30)]


@pytest.fixture
def rig(rig, monkeypatch):
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 210)
    rig.coordinator.note_members([Member("worker", features=[*formats.FEATURES])])
    return rig


def wide(**options):
    return parallel(*NAMES, fn=lambda state, ctx: {ctx.node: ctx.node * 40}, **options)


def settle(rig, run, advance=None):
    """Advance the run until no part is left. Returns the messages."""
    sends = (advance or rig.advance)(run)
    while rig.redis.exists(rig.key("run", run._uid, "parts")):
        assert run.status() == "running"
        sends += (advance or rig.advance)(run)
    return sends


def finish(rig, run, sends=()):
    while sends := [*sends, *settle(rig, run)]:
        while sends:
            rig.perform(sends.pop())
    return run.result(0)


def calls_of(rig, script):
    calls = []
    rig.database.around = lambda name, arguments, run: (name == script and calls.append(arguments), run())[1]
    return calls


def test_a_large_step_is_committed_in_parts_and_gives_the_same_run(rig):
    commits = calls_of(rig, "commit")
    run = rig.submit(wide(timeout=60))

    result = finish(rig, run)

    assert {name: result[name] for name in NAMES} == {name: name * 40 for name in NAMES}
    assert max(len(each["starts"]) for each in commits) == 5
    assert max(len(each["fields"]) + len(each["values"]) for each in commits) <= 55
    assert [event.seq for event in run.events()] == list(range(1, run.summary().seq + 1))
    assert rig.redis.hmget(rig.key("run", run._uid), "format", "features") == ["1", ""]


def test_a_run_that_has_ended_does_not_end_again_after_a_step_in_parts(rig):
    run = rig.submit(parallel("a"))
    finish(rig, run)
    ended = run.summary()
    rig.database.time += 100
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), '1 0 {"type":"recovered"}')

    rig.steps.commit([rig.steps.prepare(rig.read(run), [Wake(name, None) for name in NAMES], [], may_split=True)])
    assert rig.redis.exists(rig.key("run", run._uid, "parts"))
    while rig.redis.exists(rig.key("run", run._uid, "parts")):
        rig.advance(run)

    assert [tally.total("ended", "done") for tally in Metrics(rig.database).tallies()] == [1]
    assert run.summary() == ended


def test_no_timer_of_a_step_is_set_while_a_task_that_it_revokes_can_still_report(rig):
    """A migration restarts a node by a timer. A step that the old task journalled after that timer would run again."""
    run = rig.submit(wide())
    stops = [Stop(send.task_id) for send in settle(rig, run)]
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), '1 0 {"type":"recovered"}')
    tasks, timers = (rig.key("run", run._uid, name) for name in ("holds", "timers"))

    rig.steps.commit(
        [rig.steps.prepare(rig.read(run), [Wake("work/0//n0", rig.database.time), *stops], [], may_split=True)]
    )
    assert rig.redis.exists(tasks)
    while rig.redis.exists(rig.key("run", run._uid, "parts")):
        assert not (rig.redis.exists(tasks) and rig.redis.exists(timers))
        rig.advance(run)

    assert (rig.redis.hlen(tasks), rig.redis.scard(timers)) == (0, 1)


def test_any_coordinator_finishes_a_commit_and_each_part_counts_once(rig):
    run = rig.submit(wide())
    rig.lose_replies()

    def by_a_new_coordinator(run):
        Advancer(rig.database, (sends := []).extend).advance(run._uid)
        return sends

    sends = rig.advance(run)
    assert rig.redis.hmget(rig.key("run", run._uid), "format", "features") == ["2", "parts"]
    sends += settle(rig, run, by_a_new_coordinator)

    assert Counter(send.task_id for send in sends) == dict.fromkeys(range(1, 31), 1)
    assert finish(rig, run, sends)["_path"] == NAMES


@pytest.mark.parametrize("script", ["stage", "commit"])
def test_the_parts_of_a_commit_that_has_lost_are_never_used(rig, script):
    run, winners = rig.submit(wide()), []
    rig.before(script, partial(Advancer(rig.database, winners.extend).advance, run._uid))

    assert settle(rig, run) == []
    assert finish(rig, run, winners)["_path"] == NAMES


@pytest.mark.parametrize("lost", [1, 99], ids=["one", "all"])
def test_a_commit_whose_later_parts_a_failover_has_lost_is_not_begun(rig, monkeypatch, lost):
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 500)
    run = rig.submit(wide())
    key = rig.key("run", run._uid, "parts")
    rig.before("commit", lambda: rig.redis.hdel(key, *rig.redis.hkeys(key)[:lost]))

    sends = settle(rig, run)

    assert Counter(send.task_id for send in sends) == dict.fromkeys(range(1, 31), 1)
    assert len(rig.events(run, "graph_start")) == 1


def test_a_run_can_be_read_between_any_two_parts(rig, monkeypatch):
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 1)
    inner = Graph("inner").node("ask", lambda state: {"answer": request_human_input("Go?")}).edge(START, "ask")
    graph = Graph("outer").node("list", lambda state: {"xs": [1, 2]}).map("m", inner, over="xs", item_key="x", key="ys")
    run = rig.submit(graph.edge(START, "list").edge("list", "m"))

    def advance_and_read(run):
        sends = rig.advance(run)
        for read in (run.history, run.interrupts, run.explain):
            read()
        with suppress(RunConflict):  # It has no state before its first scope.
            run.state()
        return sends

    while sends := settle(rig, run, advance_and_read):
        for send in sends:
            rig.perform(send)

    assert len(run.interrupts()) == 2


def test_a_cancel_that_comes_between_two_parts_is_applied_after_the_last(rig):
    run = rig.submit(wide())
    rig.advance(run)

    run.cancel()

    settle(rig, run)
    assert finish(rig, run)["_status"] == "cancelled"
    assert not rig.redis.exists(rig.key("run", run._uid, "holds"))


@pytest.mark.parametrize("timeout", [None, 0.5], ids=["no timeout", "the old timeout goes off meanwhile"])
def test_a_step_that_is_journalled_between_the_parts_of_a_move_is_replayed(rig, monkeypatch, timeout):
    effects = []
    old, new = (
        parallel("a", fn=lambda s, ctx: ctx.step("pay", effects.append, 1), retries=n, timeout=timeout) for n in (1, 2)
    )
    run, send = rig.start(old)
    claimed = rig.claim(send)
    rig.advance(run)
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 1)
    source = rig.publish(old)
    fact = FACT.dump(Migrated(source=source, version=rig.publish(new)))
    rig.database.script("migrate", uid=run._uid, source=source, target=None, checked_revision=None, fact=fact)

    def journal_before_the_revocation(name, arguments, call):
        if name == "commit" and arguments["revoked"]:
            del rig.database.around
            rig.database.time += 1
            rig.steps.sweep(LEASE)
            assert claimed.report(Journalled(name="pay", value="null"))
        return call()

    rig.database.around = journal_before_the_revocation
    for _ in range(100):
        for send in rig.advance(run) + rig.wait(0):
            rig.perform(send)

    assert (run.result(0)["_status"], claimed.reports, effects) == ("done", 1, [])


def test_lost_tasks_are_sent_again_by_a_step_that_has_parts(rig):
    run = rig.submit(wide())
    assert all(rig.claim(send) for send in settle(rig, run))
    rig.outlast_lease()

    assert len(settle(rig, run)) == 30


def test_an_export_between_two_parts_is_whole(rig, tmp_path):
    run = rig.submit(wide())
    rig.advance(run)

    (path := tmp_path / "run.json").write_text(run.export())

    assert wide().run(checkpoint=path)["_path"] == NAMES


def test_a_step_stays_whole_while_a_process_of_the_last_release_is_alive(rig):
    rig.coordinator.note_members([Member("coordinator")])

    assert len(rig.advance(rig.submit(wide()))) == 30


def test_a_long_fork_is_stored_in_batches_that_do_not_outlive_a_refusal(rig):
    graph = Graph("loop", max_steps=100).node("a", lambda s: {"n": s["n"] + 1, "text": f"{s['n']:80}"}, max_visits=99)
    run = rig.submit(graph.edge(START, "a").router("a", lambda s: s["n"] < 70, {True: "a", False: []}), {"n": 0})
    finish(rig, run)
    preloads = calls_of(rig, "preload")

    fork = run.fork(65, run_id="fork")
    before = rig.database.contents().keys()
    run.fork(65, run_id="fork")

    assert len(preloads) >= 6
    assert rig.database.contents().keys() == before
    assert [rig.redis.ttl(rig.key("run", fork._uid, *part)) for part in ([], ["values"])] == [-1, -1]
    assert (finish(rig, fork)["n"], fork.state(3)["text"]) == (70, f"{2:80}")


def test_a_submit_whose_first_batches_were_evicted_is_refused_and_can_be_repeated(rig):
    graph, state = parallel("a"), {name: name * 20_000 for name in "xyz"}
    rig.before("submit", lambda: rig.redis.delete(*(key for key in rig.redis.keys("*") if rig.redis.ttl(key) > 3_000)))

    with pytest.raises(RedisUnavailable, match="lost part of the run"):
        rig.submit(graph, state, run_id="large")

    assert finish(rig, rig.submit(graph, state, run_id="large"))["x"] == state["x"]


def test_a_run_with_many_tasks_is_deleted_in_several_scripts(own_rig):
    rig = own_rig
    run, *_ = rig.start(parallel(*(f"n{number}" for number in range(1_200))))
    deletes = calls_of(rig, "delete")

    run.delete(force=True)

    assert len(deletes) > 1
    left = {key: each for key, each in rig.database.contents().items() if not key.startswith(("queue", "audit"))}
    assert run._uid not in str(left) and len(rig.client.audit()) == 1


def test_many_losses_are_restarted_by_several_steps(rig, monkeypatch):
    monkeypatch.setattr("wavegraph.store.steps.MOST_RESTARTS", 8)
    run = rig.submit(wide())
    assert all(rig.claim(send) for send in settle(rig, run))
    rig.outlast_lease()

    assert [len(settle(rig, run)) for _ in range(5)] == [8, 8, 8, 6, 0]


def test_a_step_reads_no_more_large_facts_than_a_script_has_time_for(rig):
    run = rig.submit(wide())
    fact = json.dumps({"type": "woke", "timer": "x" * 50_000})
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), *[f"1 0 {fact}"] * 120)

    assert len(rig.read(run).facts) == 50


def test_an_export_is_of_one_revision_however_busy_the_run_is(rig):
    run = rig.submit(wide())
    sends, command = settle(rig, run), rig.database.command

    def after_a_commit(*words):
        if words[0] == "HSCAN" and sends:
            rig.perform(sends.pop())
            rig.advance(run)
        return command(*words)

    rig.database.command = after_a_commit
    record, _ = rig.client._cluster.runs.whole(run._uid)
    del rig.database.command

    assert sends, "the export waited until the run had no more to do"
    assert invariants.check(record) == []
    rig.database.time += 1
    assert finish(rig, run, sends)["_status"] == "done"


@pytest.fixture
def crowd(rig):
    """A run with more tasks than one script revokes or sends again."""
    rig.coordinator.note_members([Member("coordinator")])
    return rig.start(parallel(*(f"n{number}" for number in range(600))))


def quarantine(rig, run, send):
    rig.perform(send)
    while not rig.steps.record_error(run._uid, "a bug"):
        pass


def test_the_sweep_revokes_the_rest_of_a_quarantined_runs_tasks(rig, crowd):
    quarantine(rig, *crowd[:2])
    tasks = [rig.key("run", crowd[0]._uid, part) for part in ("holds", "orders")]
    assert 300 < rig.redis.hlen(tasks[0]) < 500

    for _ in range(4):
        rig.steps.sweep(LEASE)

    assert not rig.redis.exists(*tasks, rig.key("revoking"))


def test_a_retry_just_after_a_quarantine_keeps_its_new_tasks(rig, crowd):
    run = crowd[0]
    quarantine(rig, *crowd[:2])
    run.retry()
    assert len(rig.advance(run) + rig.advance(run)) == 599

    rig.steps.sweep(LEASE)

    assert (rig.redis.hlen(rig.key("run", run._uid, "holds")), rig.redis.exists(rig.key("revoking"))) == (599, 0)


def test_many_lost_messages_are_sent_again_by_several_sweeps_and_once_each(rig, crowd):
    rig.database.time += 1
    rig.steps.sweep(LEASE)
    rig.database.time += LEASE / 2

    assert [len(rig.steps.sweep(LEASE).lost) for _ in range(4)] == [300, 300, 0, 0]


def test_the_runs_of_a_large_orphaned_version_are_marked_by_several_scripts(rig):
    old, new = rig.publish(parallel("a")), rig.publish(parallel("a", "b"))
    rig.redis.zadd(rig.key("serving", new), {"worker": "+inf"})
    rig.redis.sadd(rig.key("version", old, "unfinished"), *(f"uid{number}" for number in range(5_000)))
    rig.database.time += 1

    def marked():
        assert Migrations(rig.database).orphans(grace=0, longest_gap=LEASE)
        return rig.redis.scard(rig.key("version", old, "unjudged"))

    first, *_, last = (marked() for _ in range(4))
    assert (first < 2_500, last, rig.redis.exists(rig.key("marking"))) == (True, 5_000, 0)
