"""The races of signals, each as a fixed order of calls."""

import io
from dataclasses import replace
from unittest.mock import patch

import pytest
from starlette.testclient import TestClient

from tests.api.serving import problem
from tests.protocol.rig import LEASE
from tests.simulation import invariants
from wavegraph import START, AsyncClient, ConsoleTrace, Graph, InvalidInput, RunConflict
from wavegraph.checkpoints import document
from wavegraph.coordinator.advance import Advancer
from wavegraph.model import formats
from wavegraph.model.facts import Migrated
from wavegraph.store.members import Member, Members
from wavegraph.store.runs import Request
from wavegraph.web import create_app


def wait(state, ctx):
    options = {key: state.get(key) for key in ("match", "timeout", "schema")}
    signals = [ctx.receive(*state.get("names", ["paid"]), **options) for _ in range(state.get("count", 1))]
    return {"got": [signal and signal.value for signal in signals]}


GRAPH = Graph("g").node("wait", wait).edge(START, "wait")


def settle(rig, run):
    """Perform all that can be done for this run, and check its record."""
    sends = []
    while (sends := [*sends, *rig.advance(run)]) or rig.redis.exists(rig.key("run", run._uid, "inbox")):
        if sends:
            rig.perform(sends.pop(0))
    assert invariants.check(rig.client._cluster.runs.whole(run._uid)[0]) == []
    return run


def waiter(rig, match="k", **state):
    return settle(rig, rig.submit(GRAPH, {"match": match, **state}))


def got(rig, run):
    rig.deliver()
    return settle(rig, run).result(0).get("got")


def send(rig, value, name="paid", **options):
    rig.client.signal(name, value, **{"match": "k", **options})


def pass_time(rig, seconds):
    """Timers go off, and no run is advanced."""
    rig.database.time += seconds
    rig.steps.sweep(LEASE)


def quarantine(rig, run):
    rig.redis.rpush(rig.key("run", run._uid, "inbox"), f'1 {rig.database.time} {{"type":"woke","timer":"run/"}}')
    assert [rig.steps.record_error(run._uid, "a bug") for _ in range(3)][-1]


def index(rig):
    """The keys of the shared index, but for the ids that it remembers."""
    names = ("signal:", "signals:", "receives:")
    keys = [key for key in rig.database.contents() if key.startswith(names) or key.endswith((":receives", ":offers"))]
    return [key for key in keys if not key.startswith("signal:id:")]


def test_the_oldest_waiter_gets_each_signal_and_nothing_is_left(rig):
    runs, other = [waiter(rig) for _ in range(3)], waiter(rig, match="other")

    send(rig, "x" * 999, by="bank", id="evt")
    send(rig, 0)

    assert [run.status() for run in runs] == ["running", "running", "paused"]
    assert [got(rig, run) for run in (*runs, other)] == [["x" * 999], [0], None, None]
    [event] = rig.events(runs[0], "signal")
    assert (event.name, event.match, event.by, event.signal_id) == ("paid", "k", "bank", "evt")
    assert rig.client.interrupts() == []
    runs[2].cancel()
    settle(rig, runs[2])
    other.delete(force=True)
    assert index(rig) == []


def test_kept_signals_arrive_in_order_across_names_and_the_run_never_shows_as_paused(rig):
    for value, name in enumerate(["b", "a", "b"]):
        send(rig, value, name)
    run, first = rig.start(GRAPH, {"match": "k", "names": ["a", "b"], "count": 3})
    rig.perform(first)
    rig.advance(run)

    assert run.status() == "running"
    assert got(rig, run) == [0, 1, 2]
    assert index(rig) == []


def test_a_receive_of_several_names_takes_one_signal(rig):
    first, second = waiter(rig, names=["a", "b"]), waiter(rig, names=["b"])

    send(rig, 1, "a")
    send(rig, 2, "b")

    assert (got(rig, first), got(rig, second)) == ([1], [2])


def by_timeout(rig, run):
    pass_time(rig, 10)


def by_cancel(rig, run):
    run.cancel()


def by_another_signal(rig, run):
    run.signal("paid", "direct")


@pytest.mark.parametrize("close", [by_timeout, by_cancel, by_another_signal])
@pytest.mark.parametrize("next_comes", ["before", "after"])
def test_a_signal_that_loses_a_race_goes_to_the_next_waiter(rig, close, next_comes):
    loser = waiter(rig, timeout=5)
    heir = next_comes == "before" and waiter(rig)
    close(rig, loser)
    send(rig, "x" * 999)

    assert rig.redis.scard(rig.key("run", loser._uid, "offers")) == 1
    assert got(rig, loser) in (None, [None], ["direct"])
    assert got(rig, heir or waiter(rig)) == ["x" * 999]
    assert index(rig) == []


def test_a_signal_that_is_first_beats_the_timeout(rig):
    winner, other = waiter(rig, timeout=5), waiter(rig)
    send(rig, 1)
    pass_time(rig, 10)

    assert (got(rig, winner), got(rig, other)) == ([1], None)


@pytest.mark.parametrize("match", ["k", None])
def test_a_signal_that_loses_to_the_timeout_stays_ahead_of_later_ones(rig, match):
    run = waiter(rig, match, timeout=5, count=3)
    pass_time(rig, 10)
    for value in (1, 2):
        send(rig, value) if match else run.signal("paid", value)

    assert got(rig, run) == [None, 1, 2]


def test_a_newcomer_does_not_pass_an_older_waiter_while_the_outbox_is_behind(rig):
    loser, older = waiter(rig), waiter(rig)
    loser.cancel()
    send(rig, 1)
    settle(rig, loser)

    newer = waiter(rig)

    assert (older.status(), newer.status()) == ("paused", "paused")
    assert rig.redis.zcard(rig.key("outbox")) == 2  # So the address is matched twice.
    assert (got(rig, older), got(rig, newer)) == ([1], None)


def test_a_run_that_is_deleted_with_an_offer_gives_it_back(rig):
    deleted, heir = waiter(rig), waiter(rig)
    send(rig, 1)

    rig.before("commit", lambda: deleted.delete(force=True))
    rig.advance(deleted)

    assert got(rig, heir) == [1]
    assert index(rig) == []


def test_a_quarantined_run_is_passed_over_and_waits_again_after_a_retry(rig):
    broken, other = waiter(rig), waiter(rig)
    quarantine(rig, broken)
    send(rig, 1)
    send(rig, 2)

    assert (broken.status(), got(rig, other)) == ("failed", [1])
    broken.retry()
    assert got(rig, broken) == [2]


@pytest.mark.parametrize("then", ["retry", "delete"])
def test_a_run_that_is_quarantined_with_an_offer_keeps_it_until_it_is_deleted(rig, then):
    broken, other = waiter(rig), waiter(rig)
    send(rig, 1)
    quarantine(rig, broken)
    assert got(rig, other) is None

    getattr(broken, then)()

    assert got(rig, broken if then == "retry" else other) == [1]
    assert then == "delete" or got(rig, other) is None


def test_a_damaged_waiter_neither_loses_the_signal_nor_fails_its_sender(rig):
    damaged, other = waiter(rig), waiter(rig)
    rig.redis.set(rig.key("run", damaged._uid, "inbox"), "no list")

    send(rig, 1)

    assert got(rig, other) == [1]


def test_a_signal_and_its_id_are_kept_for_keep_seconds_and_expire_by_themselves(rig):
    first = waiter(rig)
    send(rig, "received", id="evt", keep=600)
    send(rig, "expires", keep=500)
    send(rig, "stays", keep=900)
    assert got(rig, first) == ["received"]
    own = [key for key in rig.database.contents() if key.startswith(("signal:", "signals:"))]
    assert len(own) == 6 and all(0 < rig.redis.ttl(rig.key(key)) <= 901 for key in own)
    assert rig.steps.sweep(LEASE).pause == 1

    rig.database.time += 599
    send(rig, "repeat", id="evt")
    rig.database.time += 2
    send(rig, "new", id="evt")

    assert got(rig, waiter(rig, count=2)) == ["stays", "new"]


def test_lost_replies_repeat_no_signal(rig):
    run = waiter(rig, count=4, timeout=0.5)
    rig.lose_replies()

    send(rig, 1)
    settle(rig, run)
    run.signal("paid", 2)
    send(rig, 3)
    settle(rig, run)
    pass_time(rig, 1)

    assert got(rig, run) == [1, 2, 3, None]


def test_a_commit_that_loses_takes_no_signal(rig):
    run = waiter(rig, count=2)
    send(rig, 1)
    rig.before("commit", lambda: Advancer(rig.database, rig.sends.extend).advance(run._uid))

    [waiting] = settle(rig, run).result(0)["_receiving"]

    assert waiting["match"] == "k" and len(rig.events(run, "signal")) == 1


def test_a_misfit_is_refused_or_set_aside_and_the_waiter_keeps_its_place(rig):
    send(rig, "early")
    picky = waiter(rig, schema={"type": "integer"})
    other = waiter(rig)

    with pytest.raises(InvalidInput, match="'late' is not of type 'integer'"):
        send(rig, "late", id="evt")
    send(rig, 1, id="evt")

    assert (got(rig, picky), got(rig, other)) == ([1], None)
    assert [event.value for event in rig.events(picky, "signal_set_aside")] == ["early"]


def test_a_signal_is_not_judged_by_a_receive_that_an_earlier_one_will_close(rig):
    def both(state, ctx):
        return {"got": [ctx.receive("a", schema=kind).value for kind in (int, str)]}

    run = settle(rig, rig.submit(Graph("two").node("both", both).edge(START, "both")))
    run.signal("a", 1)
    run.signal("a", "one")

    assert got(rig, run) == [1, "one"]


def test_a_signal_that_is_accepted_as_the_run_ends_is_kept_for_a_retry_and_not_for_a_fork(rig):
    run = settle(rig, rig.submit(Graph("g").node("a").node("wait", wait).edge(START, "a").edge("a", "wait")))
    run.cancel()
    run.signal("paid", 1, id="evt")
    run.signal("paid", 2, id="evt")

    assert settle(rig, run).status() == "cancelled"
    assert list(run.events())[-1].type == "graph_end"
    assert document.read(run.export()).run.unreceived_signals == 1
    assert got(rig, run.fork(1)) is None
    run.retry()
    assert got(rig, run) == [1]


def test_a_deploy_keeps_the_signals_and_the_waits(rig):
    run = waiter(rig, count=2)
    run.signal("later", "held")
    settle(rig, run)
    new = Graph("g").node("wait", wait).node("then", lambda state, ctx: {"later": ctx.receive("later").value})
    version = rig.publish(new.edge(START, "wait").edge("wait", "then"))
    rig.client._cluster.runs.request(run._uid, Request(Migrated(source=run.describe().version, version=version)))
    settle(rig, run)

    send(rig, 1)
    send(rig, 2)

    assert (got(rig, run), run.result(0)["later"]) == ([1, 2], "held")


def test_the_limits_count_what_is_unreceived_even_while_no_coordinator_runs(rig):
    run = waiter(rig, None, count=9)
    with patch("wavegraph.client.signals.MOST_UNRECEIVED", 2), patch("wavegraph.store.signals.MOST_UNRECEIVED", 2):
        for _ in range(2):
            for value in (1, 2):
                run.signal("paid", value)
                send(rig, value, keep=5)
            with pytest.raises(RunConflict, match="that it has yet to receive"):
                run.signal("paid", 3)
            with pytest.raises(RunConflict, match="are kept already"):
                send(rig, 3)
            settle(rig, run)
            rig.database.time += 6


def test_a_commit_offers_only_so_much_and_the_outbox_does_the_rest(rig):
    graph = Graph("wide").map(
        "each", lambda key, ctx: len(ctx.receive("paid", match=key).value), over="keys", key="got"
    )
    keys = list(range(40))
    for key in keys:
        send(rig, "x" * 250_000, match=key)
    run, *sends = rig.start(graph.edge(START, "each"), {"keys": keys})
    for each in sends:
        rig.perform(each)
    rig.advance(run)

    assert 0 < rig.redis.scard(rig.key("run", run._uid, "offers")) < 40
    assert got(rig, run) == [250_000] * 40


@pytest.mark.parametrize("role", ["coordinator", "worker"])
def test_a_run_that_only_an_earlier_release_could_advance_refuses_a_signal(rig, role):
    run = rig.submit(GRAPH)
    old = Member(role, graphs={"g": run.describe().version} if role == "worker" else {})
    with patch.object(formats, "FEATURES", set()):
        Members(rig.database).beat(old, LEASE)
    before = rig.database.contents()

    with pytest.raises(RunConflict, match=f"every live {role} .* without signals. Nothing was stored"):
        run.signal("paid", 1)
    assert rig.database.contents() == before

    Members(rig.database).beat(replace(old, id="new"), LEASE)
    run.signal("paid", 2)
    assert rig.redis.lindex(rig.key("run", run._uid, "inbox"), -1).startswith("2 ")
    assert got(rig, run) == [2]


def test_explain_says_when_only_an_earlier_release_has_started_since_a_signal(rig):
    run = rig.submit(GRAPH)
    run.signal("paid", 1)
    with patch.object(formats, "FEATURES", set()):
        Members(rig.database).beat(Member("coordinator"), LEASE)

    assert "needs 'waits', which every live coordinator is too old for" in str(run.explain())


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"match": None}, "needs the key"), ({"keep": 0}, "keep must be"), ({"keep": float("nan")}, "keep must be")],
)
def test_bad_arguments_are_refused(rig, options, problem):
    with pytest.raises(InvalidInput, match=problem):
        send(rig, 1, **options)


def test_signals_over_http(rig):
    with patch("wavegraph.client.cluster.Database", lambda *_, **__: rig.database):
        http = TestClient(create_app(AsyncClient(rig.database.url)), "http://localhost/v1/")
    run = waiter(rig, 7, count=2, schema={"properties": {"cents": {"type": "integer"}}})
    to_key, to_run = {"name": "paid", "match": 7, "keep": 60}, f"runs/{run.id}/signals"

    misfit = http.post("signals", json=to_key | {"value": {"cents": "x"}})
    sent = [http.post("signals", json=to_key | {"value": 1}, headers={"Idempotency-Key": "evt"}) for _ in range(2)]
    sent.append(http.post(to_run, json={"name": "paid", "id": "evt", "by": "bank"}))

    assert problem(misfit) == (422, "invalid_input", "value.cents")
    assert [(each.status_code, each.content) for each in sent] == [(202, b"")] * 3
    assert got(rig, run) == [1, None] and index(rig) == []
    assert problem(http.post(to_run, json={"name": "paid"})) == (409, "run_conflict")
    assert problem(http.post("runs/none/signals", json={"name": "paid"})) == (404, "unknown_run")
    assert problem(http.post("signals", json={"name": "paid"})) == (422, "invalid_input", "match")


def test_explain_and_the_console_show_signals(rig):
    run, keyed = waiter(rig, None), waiter(rig, "pay 1", schema={"type": "integer"})
    run.signal("payed", by="bank")
    told = str(run.explain())
    assert "A signal is recorded, and waits for a coordinator" in told and "Send the signal" not in told

    told = str(settle(rig, run).explain())

    assert "a signal would be kept" in told and "holds 1 signal that no node waits for: 'payed'" in told
    assert f"`wavegraph signal --run {run.id} paid`" in told
    assert "`wavegraph signal --match 'pay 1' paid JSON`" in str(keyed.explain())
    trace = ConsoleTrace(shown := io.StringIO())
    for event in run.events():
        trace(event)
    assert "signal payed, from bank" in shown.getvalue()
