"""Bulk actions: which runs they touch, and that each is touched once, whatever happens to the coordinators."""

from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count

import pytest

from tests.client import graphs
from tests.client.graphs import chain, nothing
from tests.protocol.test_children import only, settle
from tests.protocol.test_finding import ended, order, refund
from tests.protocol.test_series import Talk, chat
from wavegraph import (
    START,
    DoNotRetry,
    Graph,
    InvalidInput,
    RedisUnavailable,
    RunConflict,
    UnknownBulkAction,
    UnknownRun,
)
from wavegraph.coordinator.jobs import bulk as job
from wavegraph.coordinator.jobs.outbox import Relay
from wavegraph.model import formats
from wavegraph.store import bulk as store
from wavegraph.store.members import Member, Members

AWAY = {"error": "away"}


def failed(rig, number, graph=order, **options):
    return [ended(rig, graph, AWAY, **options) for _ in range(number)]


def carry_out(rig, action, seconds=5):
    """Deliver its turns, and advance no run."""
    for _ in range(seconds):
        rig.deliver()
        rig.database.time += 1
    return rig.client.bulk_action(action.id)


def requests_of(rig, run):
    """The retries and cancels that the run has accepted."""
    return rig.redis.scard(rig.key("run", run._uid, "requests"))


def exists(run):
    try:
        return bool(run.status())
    except UnknownRun:
        return False


@pytest.fixture
def runs(rig):
    """One of each status."""
    cancelled = rig.submit(order)
    cancelled.cancel()
    rig.advance(cancelled)
    made = [ended(rig, order), ended(rig, order, AWAY), ended(rig, graphs.stall), cancelled]
    made += [ended(rig, graphs.approval, {"title": ""}), rig.submit(order)]
    return {run.status(): run for run in made}


@pytest.mark.parametrize(
    ("method", "arguments", "touched"),
    [
        ("retry_all", {"everything": True}, {"failed", "stalled"}),
        ("retry_all", {"graph": "order"}, {"failed"}),
        ("retry_all", {"status": "cancelled"}, {"cancelled"}),
        ("cancel_all", {"everything": True}, {"running", "paused"}),
        ("cancel_all", {"status": "paused"}, {"paused"}),
        ("delete_all", {"everything": True}, {"done", "failed", "stalled", "cancelled"}),
        ("delete_all", {"graph": "order", "force": True}, {"done", "failed", "cancelled", "running"}),
        ("delete_all", {"search": "no such run"}, set()),
    ],
)
def test_a_dry_run_changes_nothing_and_names_the_runs_that_are_then_touched(rig, runs, method, arguments, touched):
    act, before = getattr(rig.client, method), rig.database.contents()
    requests = {status: requests_of(rig, run) for status, run in runs.items()}

    preview = act(**arguments, dry_run=True)
    assert rig.database.contents() == before
    assert (preview.status, preview.total) == ("dry_run", len(touched))
    assert {run.status for run in preview.sample} == touched

    action = carry_out(rig, act(**arguments))
    assert (action.status, action.total, action.acted, action.refused) == ("done", len(touched), len(touched), 0)
    assert {each for each, run in runs.items() if not exists(run) or requests_of(rig, run) > requests[each]} == touched


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("retry_all", {}, "no filter"),
        ("delete_all", {"labels": {}, "since": None, "force": True}, "no filter"),
        ("retry_all", {"status": "done"}, "not 'done'"),
        ("cancel_all", {"status": "failed"}, "not 'failed'"),
        ("delete_all", {"status": "paused"}, "use force"),
        ("retry_all", {"status": "failed", "rate": 0}, "rate must be"),
        ("retry_all", {"status": "failed", "rate": "5/week"}, "rate must be"),
    ],
)
def test_a_bad_request_is_refused(rig, method, arguments, message):
    with pytest.raises(InvalidInput, match=message):
        getattr(rig.client, method)(**arguments)
    assert rig.client.bulk_actions() == []


def test_each_run_gets_the_request_of_whoever_asked_and_the_log_has_the_action(rig):
    [run], [other] = failed(rig, 1), failed(rig, 1, refund)
    [group] = rig.client.failures("order")

    action = carry_out(rig, rig.client.retry_all("order", failure=group, by="ana", reason="the bank is back"))
    rig.advance(run)

    [event], [entry] = rig.events(run, "request"), rig.client.audit()
    assert (event.action, event.by, event.reason) == ("retry", "ana", "the bank is back")
    assert (entry.action, entry.by, entry.graph, entry.details["id"]) == ("retry_all", "ana", "order", action.id)
    assert action.filters == {"graphs": ["order"], "statuses": ["failed", "stalled"], "failure": group.id}
    assert other.status() == "failed"


def test_the_options_reach_the_operation(rig):
    undone, kept = (ended(rig, graphs.booking, run_id=name) for name in ("undone", "kept"))

    carry_out(rig, rig.client.cancel_all(search="undone"))
    carry_out(rig, rig.client.cancel_all(search="kept", undo=False))

    assert [rig.finish(run).get("_undone") or [] for run in (undone, kept)] == [["book"], []]


def test_runs_that_come_or_change_after_the_request_are_left_alone(rig):
    stays, retried, deleted = failed(rig, 3)
    fails_later = rig.submit(order, AWAY)
    action = rig.client.retry_all("order")
    [new] = failed(rig, 1)
    rig.database.time += 1
    retried.retry()
    deleted.delete()
    for run in (retried, fails_later):
        rig.finish(run)

    action = carry_out(rig, action)

    assert (action.status, action.total, action.acted) == ("done", 3, 1)
    assert [run.status() for run in (stays, retried, fails_later, new)] == ["running", "failed", "failed", "failed"]


def test_a_run_that_stops_matching_just_before_it_is_deleted_stays(rig):
    [run] = failed(rig, 1)
    action = rig.client.delete_all(status="failed", force=True)
    rig.before("delete", run.retry)

    assert (carry_out(rig, action).acted, run.status()) == (0, "running")


@pytest.mark.parametrize(("filters", "acted"), [({"status": "paused"}, 0), ({"graph": "approval"}, 1)])
def test_a_run_that_is_answered_just_before_its_cancel_is_cancelled_if_it_still_matches(rig, filters, acted):
    run = ended(rig, graphs.approval, {"title": ""})
    action = rig.client.cancel_all(**filters)
    rig.before("request", lambda: run.answer(run.interrupts()[0].id, True))

    assert (carry_out(rig, action).acted, requests_of(rig, run)) == (acted, 1 + acted)


@pytest.mark.parametrize("method", ["retry_all", "cancel_all", "delete_all"])
@pytest.mark.parametrize("fate", ["dies", "stalls"])
def test_each_run_is_touched_and_counted_once_wherever_a_coordinator_dies_or_stalls(rig, method, fate):
    """The clock stands still until the action is asked for, so a run that fails again at once still matches."""
    for stop_at in count():
        label, scripts = {"round": stop_at}, count()
        options = {"labels": label, "series": f"round {stop_at}"}  # So each of the two passes has a run.
        runs = [ended(rig, graphs.approval, {"title": ""}, **options) for _ in range(2 * (method == "cancel_all"))]
        runs = runs or failed(rig, 2, labels=label)
        action = getattr(rig.client, method)(labels=label)

        def around(name, arguments, run, scripts=scripts, stop_at=stop_at, runs=runs, action=action):
            reply = run()
            if next(scripts) == stop_at:
                del rig.database.around
                for each in runs * (method == "retry_all"):
                    rig.finish(each)
                if fate == "dies":
                    raise SystemExit
                carry_out(rig, action)
            return reply

        rig.database.around = around
        with suppress(SystemExit):
            rig.deliver()
        was_interrupted = not vars(rig.database).pop("around", None)
        action = carry_out(rig, action)

        assert (action.status, action.acted, action.refused) == ("done", 2, 0), stop_at
        assert [requests_of(rig, run) for run in runs] == [0 if method == "delete_all" else 1] * 2, stop_at
        assert not rig.redis.exists(rig.key("outbox"))
        if not was_interrupted:
            break
    assert stop_at > 8


def test_every_script_may_be_replayed(rig):
    runs = failed(rig, 3)
    # If the reply of `take_outbox` were lost every time, no message would ever be delivered.
    rig.database.around = lambda name, arguments, run: run() if name == "take_outbox" else (run(), run())[1]

    action = carry_out(rig, rig.client.retry_all("order", rate=1))

    assert (action.status, action.acted, len(rig.client.bulk_actions())) == ("done", 3, 1)
    assert [requests_of(rig, run) for run in runs] == [1] * 3 and len(rig.client.audit()) == 1


def test_an_outage_is_not_counted_against_a_run(rig):
    failed(rig, 1)
    action = rig.client.retry_all("order")

    def outage():
        raise RedisUnavailable("away")

    rig.before("request", outage)

    action = carry_out(rig, action)
    assert (action.acted, action.refused) == (1, 0)


def test_it_keeps_to_its_rate_oldest_first_and_rests_in_between(rig):
    runs = failed(rig, 4)
    action = rig.client.retry_all("order", rate="6/m")

    for expected in (1, 2):
        assert carry_out(rig, action, seconds=10).acted == expected
    assert [run.status() for run in runs] == ["running", "running", "failed", "failed"]

    rig.deliver()
    [(_, due)] = rig.redis.zrange(rig.key("outbox"), 0, -1, withscores=True)
    assert due == pytest.approx(rig.database.time + 10, abs=0.06)
    rig.database.time += 3600  # The time without a coordinator is not made up for.
    failed(rig, 1)
    assert carry_out(rig, action, seconds=1).acted == 4


def test_a_turn_ends_when_its_budget_is_used_up(rig, monkeypatch):
    monkeypatch.setattr(job, "_EXAMINED_AT_A_TIME", 2)
    for name in ["hit-1", "hit-2", "a", "b", "c", "d", "hit-3"]:
        ended(rig, order, run_id=name)
    action, relay, progress = rig.client.delete_all(status="done", search="hit"), Relay(rig.database, seconds=0), []

    while relay.deliver():
        assert not relay.deliver()
        progress.append(rig.client.bulk_action(action.id).acted)
        rig.database.time += 0.02

    assert progress == [1, 2, 2, 2, 3, 3]


def test_it_can_be_stopped_even_in_mid_turn(rig):
    runs = failed(rig, 3)
    action = rig.client.retry_all("order")
    rig.before("request", lambda: rig.client.stop_bulk_action(action.id, by="ben"))

    action = carry_out(rig, action)

    assert (action.status, action.acted) == ("stopped", 1) and action.ended
    assert [run.status() for run in runs] == ["running", "failed", "failed"]
    assert rig.client.stop_bulk_action(action.id) == action
    assert [entry.by for entry in rig.client.audit("stop_bulk")] == ["ben"]
    assert not rig.redis.exists(rig.key("outbox"))


def test_refusals_and_warnings_are_reported_and_hold_up_no_other_run(rig):
    ended(rig, refund, AWAY, run_id="stranded")
    damaged = ended(rig, order, AWAY, run_id="damaged")
    for _ in range(2):
        ended(rig, order, AWAY | {"_key": "secret"})
    rig.publish(chain("refund", ("renamed", nothing)))
    rig.redis.hset(rig.key("run", damaged._uid), "run/", "{")

    action = carry_out(rig, rig.client.retry_all(status="failed"))

    assert (action.status, action.acted, action.refused) == ("done", 2, 2)
    starts = ["cannot retry run 'stranded'", "run 'damaged': ", "the run had the private '_key'"]
    assert all(problem.startswith(start) for problem, start in zip(action.problems, starts, strict=True))


def test_only_the_latest_are_kept_and_a_running_one_is_never_dropped(rig, monkeypatch):
    monkeypatch.setattr(store, "MOST_KEPT", 2)
    first, second = (rig.client.retry_all(status="failed") for _ in range(2))
    with pytest.raises(RunConflict, match="2 bulk actions are running"):
        rig.client.retry_all(status="failed")
    rig.client.stop_bulk_action(second.id)

    third = rig.client.retry_all(status="failed")

    assert rig.client.bulk_actions() == [third, first]
    with pytest.raises(UnknownBulkAction):
        rig.client.bulk_action(second.id)


def test_coordinators_that_have_no_bulk_actions_are_named_as_the_cause(rig, monkeypatch):
    monkeypatch.setattr(formats, "FEATURES", formats.FEATURES - {formats.BULK})
    Members(rig.database).beat(Member("coordinator"), 10)
    monkeypatch.undo()

    with pytest.raises(RunConflict, match="of a release without bulk actions"):
        rig.client.retry_all(status="failed")


def test_a_full_redis_can_be_emptied(own_rig):
    ended(own_rig, order)
    own_rig.redis.config_set("maxmemory", 1)

    assert carry_out(own_rig, own_rig.client.delete_all("order")).acted == 1


@pytest.mark.parametrize(("method", "options"), [("cancel_all", {}), ("delete_all", {"force": True})])
def test_no_run_gets_its_turn_because_the_action_has_removed_those_before_it(rig, method, options):
    talk = Talk(rig, chat())
    for _ in range(3):
        talk.say("hello", labels={"kind": "spam"})
    wanted = talk.say("wanted")
    rig.wait(0.1)

    action = getattr(rig.client, method)(labels={"kind": "spam"}, rate=0.5, **options)

    assert [send.uid for send in rig.wait(10, lost_after=100)] == [wanted._uid]
    action = rig.client.bulk_action(action.id)
    assert (action.status, action.total, action.acted) == ("done", 3, 3)


def test_a_queued_run_that_has_yet_to_read_its_cancel_is_counted_once(rig):
    talk = Talk(rig, chat())
    runs = [talk.say("hello") for _ in range(3)]

    action = carry_out(rig, rig.client.cancel_all(series="ana"))

    assert (action.status, action.acted, [requests_of(rig, run) for run in runs]) == ("done", 3, [1] * 3)


@pytest.mark.parametrize("status", ["running", "paused"])
def test_a_live_run_that_gets_the_named_status_after_the_request_is_left_alone(rig, status):
    pauses, goes_on = rig.submit(graphs.approval, {"title": ""}), ended(rig, graphs.approval, {"title": ""})
    action = rig.client.cancel_all(status=status)
    rig.database.time += 1
    rig.finish(pauses)
    goes_on.answer(goes_on.interrupts()[0].id, True)

    action = carry_out(rig, action)

    assert (action.total, action.acted) == (1, 0)


def test_a_repeat_with_the_same_id_gives_the_first_action(rig):
    [run] = failed(rig, 1)
    ask = partial(rig.client.retry_all, "order", since=timedelta(hours=1), id="bank")
    first = carry_out(rig, ask())
    assert rig.finish(run)["_status"] == "failed"

    assert carry_out(rig, ask()) == first

    assert (first.id, requests_of(rig, run), len(rig.client.audit())) == ("bank", 1, 1)
    for other in (partial(ask, fresh=True), partial(ask, search="1"), partial(rig.client.delete_all, "order")):
        with pytest.raises(RunConflict, match="'bank' belongs to another bulk action"):
            other(id="bank")


def test_the_id_of_an_action_that_is_no_longer_kept_starts_a_new_one(rig, monkeypatch):
    monkeypatch.setattr(store, "MOST_KEPT", 1)
    [run] = failed(rig, 1)
    for name in ("nightly", "other", "nightly"):
        carry_out(rig, rig.client.retry_all("order", id=name))
        rig.finish(run)

    assert len(rig.events(run, "request")) == 3


@pytest.mark.parametrize(("how", "rate"), [("plain", None), ("fresh", 1), ("undone", None)])
def test_a_called_child_is_left_to_its_parent(rig, how, rate):
    """A parent that starts over calls a new child. If the old one were retried too, the bank would pay twice."""
    bank = {"is_up": False, "paid": []}

    def use_bank(state):
        if not bank["is_up"]:
            raise ConnectionError
        bank["paid"].append(state["what"])

    def pay(state, ctx):
        ctx.spawn("bank", {"what": "fee"}, run_id="fee")
        ctx.call("transfer")

    rig.publish(only("bank", use_bank))
    rig.publish(only("transfer", lambda state, ctx: ctx.call("bank", {"what": "payout"}) and None))
    payout = Graph("payout").node("hold", nothing, undo=nothing if how == "undone" else None).node("pay", pay)
    run = rig.submit(payout.edge(START, "hold").edge("hold", "pay"), labels={"customer": 42})
    for _ in range(3):
        settle(rig)
    assert rig.client.count(status="failed") == 4

    bank["is_up"] = True
    for _ in range(2):  # The second time, only the old children still match.
        action = rig.client.retry_all(labels={"customer": 42}, fresh=how == "fresh", rate=rate)
        for _ in range(5):
            settle(rig)
        assert (run.status(), sorted(bank["paid"])) == ("done", ["fee", "payout"])
    problems = rig.client.bulk_action(action.id).problems
    assert ["is left to its parent" in each for each in problems] == ([] if how == "plain" else [True, True])


def test_a_called_childs_failed_undo_is_retried(rig):
    refunds = []

    def give_back(state):
        refunds.append(1)
        if len(refunds) == 1:
            raise DoNotRetry("the bank is away")

    child = Graph("child").node("charge", nothing, undo=give_back).node("ship", lambda state: 1 / 0)
    rig.publish(child.edge(START, "charge").edge("charge", "ship"))
    rig.submit(only("parent", lambda state, ctx: ctx.call("child")))
    for _ in range(3):
        settle(rig)
    [group] = rig.client.failures("child")

    action = carry_out(rig, rig.client.retry_all(failure=group))
    settle(rig)

    assert (group.node, action.acted, len(refunds)) == ("charge:undo", 1, 2)
