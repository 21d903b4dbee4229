"""The races of undoing, and what cancels, deadlines, deploys, forks and retention do to it."""

import json

import pytest

from tests.behaviour.sketches import alone, of_type, wire
from tests.protocol.rig import LEASE
from tests.support.bank import Bank
from wavegraph import Graph, InvalidInput, RunConflict, SignalSetAsideEvent, request_human_input
from wavegraph.model.facts import Failed
from wavegraph.model.rows import Failure
from wavegraph.store.migrations import Migrations
from wavegraph.web.metrics import exposition


def nothing(state):
    pass


def order(undo=nothing, edges="START > check > charge > ship", on_end=None, **options):
    graph = Graph("order")
    for name in edges.replace(">", "").split()[1:]:
        graph.node(name, nothing, **({"undo": undo, **options} if name == "charge" else {}))
    return wire(graph.on_end(on_end) if on_end else graph, edges)


def fail(claimed):
    claimed.report(Failed(failure=Failure.of("OSError", "down"), retryable=False))


def at_charge(rig, graph=None, state=None, **options):
    run, check = rig.start(graph or order(), state, **options)
    rig.perform(check)
    return run, *rig.advance(run)


def undoing(rig, graph=None, state=None, **options):
    """A run whose `ship` has failed, and the message of the undo of `charge`."""
    run, charge = at_charge(rig, graph, state, **options)
    rig.perform(charge)
    fail(rig.claim(*rig.advance(run)))
    return run, *rig.advance(run)


def kinds(run):
    return [finding.kind for finding in run.explain().findings if finding.kind not in ("no_coordinator", "no_worker")]


def metric(rig, name):
    lines = exposition(rig.client._cluster).decode().splitlines()
    return [line.split("{")[1].split(",version")[0] for line in lines if line.startswith(name) and line[-3:] == "1.0"]


def test_a_visit_that_no_worker_had_claimed_is_not_undone(rig):
    run, charge = at_charge(rig)

    run.cancel()

    assert rig.advance(run) == [] and not rig.claim(charge)
    assert rig.finish(run)["_undone"] == []
    run.retry()
    assert rig.finish(run)["_path"] == ["check", "charge", "ship"]


def test_a_visit_that_is_claimed_between_a_cancel_and_its_commit_is_undone_once_it_has_stopped(rig):
    run, charge = at_charge(rig)
    run.cancel()
    claims = []
    rig.before("commit", lambda: claims.append(rig.claim(charge)))

    assert rig.advance(run) == rig.advance(run) == [] and not claims[0].renew()
    assert "goes on once the code of 1 stopped task has ended" in str(run.explain())
    claims[0].renew("dead")

    assert rig.finish(run)["_undone"] == ["charge"]


@pytest.mark.parametrize("when", ["before the commit", "after the commit"])
def test_an_outcome_that_comes_too_late_shows_that_the_code_has_stopped(rig, when):
    run, charge = at_charge(rig)
    claimed = rig.claim(charge)
    run.cancel()

    if when == "after the commit":
        assert rig.advance(run) == []
    claimed.succeed()

    result = rig.finish(run)
    assert (result["_status"], result["_undone"]) == ("cancelled", ["charge"])


@pytest.mark.parametrize("is_renewed", [False, True], ids=["frozen worker", "thread that cannot be stopped"])
def test_an_undo_waits_for_one_lease_at_most_and_the_bank_refuses_the_late_charge(rig, tmp_path, is_renewed):
    bank = Bank(tmp_path)
    run, charge = at_charge(rig, order(lambda _, ctx: bank.void(ctx.undoing.idempotency_key)))
    rig.wait(LEASE + 1)  # A sweep that follows a gap would spare the lease.
    claimed = rig.claim(charge)
    renewing = [claimed] * is_renewed
    run.cancel()

    assert rig.advance(run) == rig.wait(LEASE - 1, renewing) == []
    assert rig.finish(run, *rig.wait(2, renewing))["_undone"] == ["charge"]

    bank.charge(claimed.claim.task.identity, 30)
    assert (claimed.succeed(), bank.charges) == (False, [])


def test_an_undo_waits_for_an_attempt_that_has_timed_out(rig):
    run, charge = at_charge(rig, order(timeout=2))
    claimed = rig.claim(charge)
    rig.advance(run)

    assert rig.wait(4, [claimed]) == [] and run.status() == "running"
    claimed.renew("dead")

    assert rig.finish(run)["_undone"] == ["charge"]


def test_an_undo_whose_worker_dies_starts_again_with_its_journal(rig):
    run, undo = undoing(rig)
    first = rig.claim(undo)
    first.journal("refund")

    second = rig.claim(*rig.wait(2 * LEASE + 2)[-1:])

    assert (second.claim.task.identity, second.claim.task.steps) == (first.claim.task.identity, 1)
    second.succeed()
    assert rig.finish(run)["_undone"] == ["charge"]


def test_lost_replies_undo_nothing_twice(rig):
    calls = []
    run, charge = at_charge(rig, order(calls.append))
    claimed = rig.claim(charge)
    rig.lose_replies()

    run.cancel()
    rig.advance(run)
    claimed.succeed()

    assert (rig.finish(run)["_undone"], len(calls)) == (["charge"], 1)


def test_the_undo_of_a_cancelled_run_accepts_an_answer(rig):
    run, charge = at_charge(rig, order(lambda _: request_human_input("Refund?")))
    rig.perform(charge)
    run.cancel()
    [question] = rig.finish(run)["_interrupts"]
    assert kinds(run) == ["undo", "question"]

    assert run.cancel() and rig.finish(run)["_status"] == "paused"
    run.answer(question["id"], True)

    assert rig.finish(run)["_status"] == "cancelled"


def test_a_deadline_undoes_the_run_and_does_not_apply_to_the_undoing(rig):
    run, charge = at_charge(rig, deadline=3)
    rig.perform(charge)
    rig.advance(run)

    undo = rig.claim(rig.wait(4)[-1])
    rig.wait(5, [undo])
    undo.succeed()

    result = rig.finish(run)
    assert (result["errors"], result["_undone"]) == ({"_graph": "deadline=3 reached"}, ["charge"])


def test_a_cancel_and_a_deadline_that_come_during_the_undoing_change_nothing(rig):
    run, undo = undoing(rig, deadline=3)
    claimed = rig.claim(undo)

    run.cancel()
    rig.wait(5, [claimed])

    assert claimed.succeed()
    result = rig.finish(run)
    assert (result["_status"], list(result["errors"]), result["_undone"]) == ("failed", ["ship"], ["charge"])
    assert metric(rig, "wavegraph_undoings_ended_total") == ['graph="order",status="undone"']


def test_a_cancel_without_undo_leaves_the_visits_for_a_later_end_to_undo(rig):
    ends = []
    run, charge = at_charge(rig, order(on_end=lambda result: ends.append(result["_status"])))
    rig.perform(charge)
    rig.advance(run)

    run.cancel(undo=False)

    assert (rig.finish(run)["_undone"], ends) == ([], ["cancelled"])
    assert "has left 1 visit in place" in str(run.explain())
    run.retry()
    fail(rig.claim(*rig.advance(run)))
    assert (rig.finish(run)["_undone"], ends) == (["charge"], ["cancelled", "failed"])
    with pytest.raises(InvalidInput, match="undo"):
        run.cancel(undo="no")


def test_a_cancel_without_undo_stops_the_undoing_and_a_retry_finishes_it(rig):
    run, undo = undoing(rig)
    claimed = rig.claim(undo)

    run.cancel(undo=False)

    assert rig.finish(run)["errors"]["_undo"] == "1 visit not undone: cancel(undo=False) stopped the undoing"
    assert not claimed.succeed()
    run.retry()
    result = rig.finish(run)
    assert (result["_status"], list(result["errors"]), result["_undone"]) == ("failed", ["ship"], ["charge"])


def test_an_undo_that_fails_makes_a_cancelled_run_a_failed_one_until_it_is_finished(rig):
    run, charge = at_charge(rig)
    rig.perform(charge)
    run.cancel()
    first = rig.claim(*rig.advance(run))
    fail(first)

    assert rig.finish(run)["_status"] == "failed"
    assert kinds(run)[:2] == ["undo_failed", "undo"]
    assert "'charge:undo' failed for good: OSError: down" in str(run.explain())
    assert metric(rig, "wavegraph_undoings_ended_total") == ['graph="order",status="failed"']

    run.retry(fresh=True)
    second = rig.claim(*rig.advance(run))
    second.succeed()
    assert rig.finish(run)["_status"] == "cancelled"
    assert first.claim.task.undoes == second.claim.task.undoes
    assert first.claim.task.identity != second.claim.task.identity


def test_a_run_whose_on_end_is_due_keeps_its_private_values_and_is_neither_deleted_nor_cancelled(rig):
    seen = []
    run, undo = undoing(rig, order(on_end=lambda result: seen.append(result["_token"])), {"_token": "t"})
    rig.perform(undo)
    [on_end] = rig.advance(run)

    run.cancel(undo=False)
    rig.advance(run)
    rig.database.time += 3600
    rig.retention.collect(1)

    assert (run.status(), kinds(run)[:2]) == ("running", ["undo", "on_end"])
    assert (rig.finish(run, on_end)["_status"], seen) == ("failed", ["t"])
    assert not rig.redis.exists(rig.database.keys.private(run._uid))


def test_an_on_end_that_fails_is_explained_and_counted(rig):
    run = rig.submit(order(on_end=lambda _: 1 / 0))

    assert rig.finish(run)["_status"] == "done"
    assert "'_on_end' failed for good: ZeroDivisionError" in str(run.explain())
    assert metric(rig, "wavegraph_on_end_failures_total") == ['graph="order"']


def move(rig, run, graph):
    """Returns the obstacles."""
    migrations = Migrations(rig.database)
    verdict, _ = migrations.judge(run._uid, rig.programs[rig.publish(graph)].topology)
    if not verdict.obstacles:
        migrations.request(run._uid, verdict)
    return verdict.obstacles


@pytest.mark.parametrize("graph", [order(None), order(edges="START > check > ship")], ids=["no undo", "no node"])
def test_a_version_must_keep_what_the_run_may_still_have_to_undo(rig, graph):
    run, charge = at_charge(rig)
    rig.perform(charge)
    rig.advance(run)

    assert move(rig, run, graph) == [
        "it may still have to undo 'charge', for which the graph 'order' no longer has an undo"
    ]


def test_a_run_moves_to_a_new_version_in_the_middle_of_an_undo(rig):
    calls = []
    run, undo = undoing(rig)
    old = rig.claim(undo)
    rig.advance(run)

    assert move(rig, run, order(calls.append, retries=1)) == []
    rig.advance(run)

    assert not old.renew()
    old.renew("dead")
    assert (rig.finish(run, *rig.wait(1))["_undone"], len(calls)) == (["charge"], 1)


def test_a_version_must_keep_an_on_end_that_has_begun(rig):
    run, undo = undoing(rig, order(on_end=nothing))
    rig.perform(undo)
    rig.advance(run)

    assert move(rig, run, order()) == ["its on_end has begun, and the graph 'order' no longer has one"]


@pytest.mark.filterwarnings("error")
def test_a_retry_of_an_undone_run_needs_the_nodes_that_it_goes_back_to_and_no_later_ones(rig):
    run, undo = undoing(rig)
    rig.finish(run, undo)
    assert "To run everything from wave 2 on again" in str(run.explain())
    assert "It has been undone: 1 visit, of 'charge'." in str(run.explain())

    rig.publish(order(edges="START > check > ship"))
    with pytest.raises(RunConflict, match="it still needs 'charge'"):
        run.retry()
    rig.publish(order(edges="START > check > charge > post"))
    run.retry()

    assert rig.finish(run)["_path"] == ["check", "charge", "ship", "charge", "post"]


def test_a_retry_of_an_undone_run_waits_for_a_new_signal_and_an_undo_may_wait_for_one(rig):
    graph = order(lambda _, ctx: ctx.receive("refunded"), "START > charge").node(
        "ship", lambda state: {"n": 1 / state["n"]}
    )
    graph.node("paid", lambda _, ctx: {"n": ctx.receive("paid").value})
    run = rig.submit(wire(graph, "charge > paid > ship"))
    run.signal("paid", 0)
    assert rig.finish(run)["_status"] == "paused"
    run.signal("refunded", None)
    assert rig.finish(run)["_undone"] == ["charge"]

    run.retry()

    assert rig.finish(run)["_status"] == "paused"
    run.signal("paid", 2)
    assert (rig.finish(run)["n"], run.describe().nodes) == (0.5, ["charge", "ship", "paid"])


def test_a_retry_sets_aside_the_signal_of_a_refunded_payment_and_keeps_one_that_came_early(rig):
    graph = order(lambda _, ctx: ctx.receive("refunded"), "START > charge")
    graph.node("pay", alone("pay", lambda _, ctx: {"paid": ctx.receive("paid").value}))
    graph.node("ship", lambda _, ctx: {"to": ctx.receive("address").value})
    run = rig.submit(wire(graph, "charge > pay > ship"))
    run.signal("address", "Brest")
    rig.finish(run)
    run.cancel()
    rig.finish(run)
    run.signal("paid", "first charge")
    run.signal("refunded")
    assert rig.finish(run)["_undone"] == ["charge"]

    run.retry()

    assert rig.finish(run)["_status"] == "paused"
    run.signal("paid", "second charge")
    result = rig.finish(run)
    assert (result["paid"], result["to"]) == ("second charge", "Brest")
    [event] = of_type(run.events(), SignalSetAsideEvent)
    assert (event.node, event.name, event.value) == ("pay", "paid", "first charge")


def test_a_fork_undoes_only_what_it_ran_itself(rig):
    source = rig.submit(order())
    rig.finish(source)
    results = []

    for wave in (1, 2):
        fork = source.fork(wave)
        if wave == 1:
            rig.perform(*rig.advance(fork))
        fail(rig.claim(*rig.advance(fork)))
        results.append(rig.finish(fork)["_undone"])

    assert results == [["charge"], []]


def test_a_fork_past_an_undone_visit_is_refused_also_after_a_retry(rig):
    run, undo = undoing(rig)

    for go_on in (lambda: None, lambda: rig.finish(run, undo), lambda: (run.retry(), rig.finish(run))):
        go_on()
        for wave in (2, 3):
            with pytest.raises(RunConflict, match=r"from wave 2 on are undone.*Fork after wave 1"):
                run.fork(wave)

    assert rig.finish(run.fork(1))["_path"] == ["check", "charge", "ship"]
    after_the_retry = run.fork(4)
    assert rig.finish(after_the_retry)["_path"] == ["check", "charge", "ship", "charge", "ship"]
    assert json.loads(after_the_retry.export())["status"] == "done"


def test_a_graph_that_undoes_is_kept_from_the_first_release(rig):
    run = rig.submit(order())

    assert rig.redis.hmget(rig.database.keys.run(run._uid), "format", "features") == ["2", "undo"]


def test_deleting_a_run_whose_task_is_awaited_leaves_nothing_of_it(rig):
    run, charge = at_charge(rig)
    rig.claim(charge)
    run.cancel()
    rig.advance(run)

    run.delete(force=True)

    assert rig.redis.keys(f"*{run._uid}*") == [] and not rig.redis.exists(rig.database.keys.due())


def test_a_visit_that_is_claimed_while_the_cancels_commit_is_over_a_lease_late_is_undone(rig):
    run, charge = at_charge(rig)
    run.cancel()

    def stall():
        rig.database.time += rig.coordinator.options.lease_seconds + 1
        run.cancel()
        rig.perform(charge)

    rig.before("commit", stall)

    assert rig.finish(run, *rig.advance(run))["_undone"] == ["charge"]


def test_the_wait_for_a_stop_does_not_run_out_between_the_parts_of_a_cancels_commit(rig, monkeypatch):
    run, charge = at_charge(rig)
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 1)
    rig.coordinator.note_members([])
    run.cancel()

    def stall_before_the_revocation(name, arguments, call):
        if name == "commit" and arguments["awaited_stops"]:
            del rig.database.around
            rig.database.time += rig.coordinator.options.lease_seconds + 1
            rig.steps.sweep(LEASE)
            rig.perform(charge)
        return call()

    rig.database.around = stall_before_the_revocation
    for _ in range(100):
        for send in rig.advance(run):
            rig.perform(send)

    assert run.result(0)["_undone"] == ["charge"]
