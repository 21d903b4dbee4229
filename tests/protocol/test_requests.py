"""Who did what: a run's request events, and the cluster's audit log."""

import json

import pytest

from tests.protocol.rig import parallel
from wavegraph import START, Graph, InvalidInput, RunConflict
from wavegraph.model.requests import MOST_AUDITED, Requester
from wavegraph.store.audit import entry_for
from wavegraph.values.requester import vouching_for

asking = Graph("asking").node("first").ask("ask", "Well?", key="ok").edge(START, "first").edge("first", "ask")
receiving = parallel("wait", graph="receiving", fn=lambda state, ctx: {"got": ctx.receive("paid", match="k").value})


def at_rest(rig, graph):
    run = rig.submit(graph)
    rig.finish(run)
    return run


def requests(rig, run):
    return [(event.action, event.by, event.reason) for event in rig.events(run, "request")]


def test_each_request_is_an_event_before_what_it_causes_even_if_replies_are_lost(rig):
    run = at_rest(rig, asking)
    paused_at = run.summary().seq
    rig.lose_replies()

    run.cancel(by="ana", reason="ordered twice")
    rig.finish(run)
    run.retry(by="ben")
    rig.finish(run)
    [question] = run.interrupts()
    rig.database.time += 60
    run.answer(question.id, True, reason="checked")
    answered_at = rig.database.time
    rig.database.time += 60

    assert rig.finish(run)["_status"] == "done"
    assert requests(rig, run) == [
        ("cancel", "ana", "ordered twice"),
        ("retry", "ben", None),
        ("answer", None, "checked"),
    ]
    events = list(run.events())
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events[paused_at:][:4]] == ["request", "graph_end", "request", "graph_start"]
    answer = rig.events(run, "request")[-1]
    assert (answer.question, answer.time.timestamp(), answer.verified) == (question.id, answered_at, False)


@pytest.mark.parametrize("to_key", [False, True])
def test_a_signal_is_recorded_once_in_the_run_that_takes_it(rig, to_key):
    run = at_rest(rig, receiving)

    for _ in range(2):
        send, where = (rig.client.signal, {"match": "k"}) if to_key else (run.signal, {})
        send("paid", 1, id="evt", by="bank", reason="webhook", **where)

    assert rig.finish(run)["got"] == 1
    assert requests(rig, run) == [("signal", "bank", "webhook")]
    assert (rig.events(run, "request")[0].signal, rig.events(run, "signal")[0].by) == ("paid", "bank")


@pytest.mark.parametrize("wave", [0, 1])
def test_a_fork_is_recorded_in_the_new_run_after_its_start(rig, wave):
    run = at_rest(rig, asking)

    fork = run.fork(wave, by="ana", reason="what if")
    rig.finish(fork)

    start, request, *_ = fork.events()
    assert (start.type, request.source, request.wave) == ("graph_start", run.id, wave)
    assert (requests(rig, fork), requests(rig, run)) == ([("fork", "ana", "what if")], [])


def test_a_cancel_that_comes_after_the_last_outcome_leaves_the_end_as_the_last_event(rig):
    run, send = rig.start(parallel("a"))
    rig.perform(send)

    run.cancel(by="ana")

    assert (rig.finish(run)["_status"], requests(rig, run)) == ("done", [])


def test_a_request_is_stored_as_an_event_of_format_1(rig):
    run = at_rest(rig, asking)
    run.cancel(by="ana")
    rig.finish(run)

    stored = json.loads(rig.redis.lindex(rig.key("run", run._uid, "events"), -2))

    version = run.describe().version
    assert (stored["type"], stored["from_version"], stored["to_version"]) == ("graph_migrate", version, version)
    assert (rig.redis.hget(rig.key("run", run._uid), "format"), rig.events(run, "graph_migrate")) == ("1", [])


@pytest.mark.parametrize(("stated", "kept"), [("ana", "ana"), ("portal", None), (None, None)])
def test_a_stated_name_never_passes_for_a_verified_one(rig, stated, kept):
    run = at_rest(rig, asking)

    with vouching_for("portal"):
        run.answer(run.interrupts()[0].id, True, by=stated)
        rig.finish(run)
        [event] = rig.events(run, "request")
        run.delete(by=stated)
    at_rest(rig, asking).delete(force=True, by="portal")

    later, entry = rig.client.audit()
    assert [(each.by, each.verified, each.stated_by) for each in (event, entry)] == [("portal", True, kept)] * 2
    assert (later.by, later.verified) == ("portal", False)


def test_a_delete_is_logged_once_and_only_if_it_happened(rig):
    live, expiring = at_rest(rig, asking), at_rest(rig, parallel("a"))
    rig.lose_replies()
    with pytest.raises(RunConflict):
        live.delete(by="ana")
    with pytest.raises(InvalidInput, match="1,001 characters, and the limit is 1,000"):
        live.delete(force=True, reason="x" * 1_001)

    for _ in range(2):
        live.delete(force=True, by="b/é\0n", reason='"why"\n')
    rig.database.time += 100
    rig.retention.collect(1)

    [entry] = rig.client.audit()
    assert (entry.action, entry.run_id, entry.graph) == ("delete", live.id, "asking")
    assert (entry.by, entry.reason, entry.details) == ("b/é\0n", '"why"\n', {"force": True, "status": "paused"})
    assert entry.time.timestamp() == pytest.approx(rig.database.time - 100, abs=0.01)
    assert expiring.id not in [each.id for each in rig.client.runs()]


def test_the_log_is_paged_and_filtered_across_its_actions(rig):
    rig.publish(asking)
    rig.publish(receiving)
    rig.lose_replies()
    for number in range(7):
        act = rig.client.retry_all if number % 2 else rig.client.cancel_all
        act("asking" if number % 3 else "receiving", by=str(number))

    def pages(*action, cursor=None, **filters):
        page = rig.client.audit(*action, limit=2, cursor=cursor, **filters)
        return [
            "".join(each.by for each in page),
            *(pages(*action, cursor=page.cursor, **filters) if page.cursor else ()),
        ]

    assert pages() == ["65", "43", "21", "0"]
    assert pages("retry_all") == ["53", "1"]
    assert pages(graph="asking") == ["54", "21"]


def test_each_action_keeps_its_latest_entries(rig):
    rig.publish(asking)
    rig.client.cancel_all("asking", by="ana")
    old = {entry_for(Requester(), graph="asking" if number < 2 else None): number for number in range(MOST_AUDITED)}
    rig.redis.zadd(rig.key("audit", "delete"), old)

    at_rest(rig, parallel("a")).delete()

    assert rig.redis.zcard(rig.key("audit", "delete")) == MOST_AUDITED
    assert [each.action for each in rig.client.audit(limit=3)] == ["delete", "cancel_all", "delete"]
    assert [each.time.timestamp() for each in rig.client.audit("delete", graph="asking")] == [0.001]
