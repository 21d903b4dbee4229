"""Runs of a series take turns and carry state, and a run with `start_at` waits for its time."""

from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from tests.protocol.rig import LEASE, parallel, snapshot
from wavegraph import (
    START,
    DamagedRecord,
    Graph,
    InvalidInput,
    RunConflict,
    UnknownRun,
    request_human_input,
)
from wavegraph.model.formats import FEATURES
from wavegraph.settings import Bounds
from wavegraph.store.members import Member, Members


def reply(state, ctx):
    last = state["messages"][-1]
    if last == "fail" and not state.get("_mended"):
        raise ValueError("it fails")
    if last == "ask":
        request_human_input("Well?")
    if last == "receive":
        last = ctx.receive("note").value
    return {"messages": [f"re: {last}"], "turns": 1, "topic": state.get("topic", last), "scratch": 1}


def chat(carry=("messages", "turns", "topic"), **options):
    graph = Graph("chat", reducers={"messages": "append", "turns": "sum"}, carry=carry)
    return graph.node("reply", reply, **options).edge(START, "reply")


class Talk:
    """One series, on a rig whose coordinator may use every feature."""

    def __init__(self, rig, graph):
        self.rig, self.series = rig, rig.client.series("ana")
        rig.coordinator.note_members([Member("worker", features=[*FEATURES])])
        rig.publish(graph)

    def say(self, text, **options):
        return self.rig.client.submit("chat", {"messages": [text]}, **{"series": "ana"} | options)

    def work(self, seconds=0.1):
        """Let time pass, and perform every task that is sent, until nothing is left to do."""
        rig = self.rig
        while (sends := rig.wait(seconds)) or rig.redis.exists(rig.key("due"), rig.key("outbox")):
            for send in sends:
                rig.perform(send)

    def turn(self, text, **options):
        result = self.rig.finish(run := self.say(text, **options))
        self.rig.deliver()
        return run, result

    @property
    def messages(self):
        return self.series.state().get("messages")

    def keys(self):
        return sorted(key for key in self.rig.database.contents() if key.startswith(("series", "carried")))


@pytest.fixture
def talk(rig):
    return Talk(rig, chat())


def long(number):
    return f"{number} ".ljust(1_000, "x")


def kinds(run):
    return [finding.kind for finding in run.explain().findings if finding.kind not in ("no_coordinator", "no_worker")]


def test_runs_go_one_at_a_time_in_order_and_carry_their_keys(rig, talk):
    runs = [talk.say(text) for text in "abc"]
    elsewhere = talk.say("z", series="ben")

    sends = rig.wait(1)
    assert {send.uid for send in sends} == {runs[0]._uid, elsewhere._uid}
    assert [(run.status(), run.summary().seq, run.summary().series) for run in runs[1:]] == [("running", 0, "ana")] * 2
    assert kinds(runs[2]) == ["turn"] and f"behind 2 runs. The first in line is {runs[0].id!r}" in str(
        runs[2].explain()
    )
    for send in sends:
        rig.perform(send)
    talk.work()

    expected = {"messages": ["a", "re: a", "b", "re: b", "c", "re: c"], "turns": 3, "topic": "a"}
    assert talk.series.state() == expected and expected.items() <= runs[2].result(0).items()
    assert runs[1].state(0) == {"messages": ["a", "re: a", "b"], "turns": 1, "topic": "a", "errors": {}}
    assert [each.id for each in rig.client.runs(series="ana")] == [run.id for run in reversed(runs)]
    assert [each.uid for each in rig.client._cluster.series.after("ana")] == [run._uid for run in runs]


def test_an_input_replaces_a_carried_key_that_has_no_reducer(rig, talk):
    talk.turn("a")

    run = rig.client.submit("chat", {"messages": ["b"], "topic": "new", "turns": None}, series="ana")

    assert rig.finish(run)["topic"] == "new" and talk.series.state()["turns"] == 2


def test_the_end_of_a_run_shows_in_its_series_at_once(rig, talk):
    first = talk.say(long(1))
    rig.finish(first)  # No coordinator has read the outbox yet.

    assert talk.messages == [long(1), f"re: {long(1)}"]
    second = talk.say("b", if_busy="reject")
    first.delete()
    talk.work()
    assert second.result(0)["messages"] == [long(1), f"re: {long(1)}", "b", "re: b"]


def test_a_paused_run_is_busy_and_a_repeated_id_is_recognised_first(rig, talk):
    paused, _ = talk.turn("ask", run_id="one")

    with pytest.raises(RunConflict, match="has a run that has not ended"):
        talk.say("b", if_busy="reject", run_id="two")
    for if_busy in ("queue", "reject", "replace"):
        assert talk.say("ask", run_id="one", if_busy=if_busy)._uid == paused._uid
    with pytest.raises(RunConflict, match="belongs to a run in the series 'ana'"):
        talk.say("ask", run_id="one", series="ben")
    talk.work()
    assert (paused.status(), len(rig.client.runs())) == ("paused", 1)


def test_a_series_belongs_to_one_graph(rig, talk):
    talk.turn("a")

    with pytest.raises(RunConflict, match="belongs to the graph 'chat'"):
        rig.submit(parallel("a"), series="ana")
    talk.series.delete()
    assert rig.finish(rig.submit(parallel("a"), series="ana"))["_status"] == "done"


def test_a_full_queue_refuses_all_but_a_replacement(rig, talk, monkeypatch):
    monkeypatch.setattr("wavegraph.store.runs.bounds", lambda: Bounds(max_queued_runs=60))
    runs = [talk.say("ask") for _ in range(61)]

    with pytest.raises(RunConflict, match=r"the limit is 60 \(WAVEGRAPH_MAX_QUEUED_RUNS\)"):
        talk.say("one too many")
    talk.say("b", if_busy="replace")
    talk.say("c")
    talk.work(4)

    assert {run.status() for run in runs} == {"cancelled"} and talk.messages == ["b", "re: b", "c", "re: c"]


@pytest.mark.parametrize("ending", ["reports", "never stops"])
def test_a_replacement_waits_for_the_code_of_the_live_run_to_stop(rig, talk, ending):
    first = talk.say("a")
    claimed = rig.claim(*rig.advance(first))
    second = talk.say("b", if_busy="replace")

    assert rig.wait(3, renewing=[claimed]) == [] and first.status() == "cancelled"
    assert "a cancelled node to stop" in str(second.explain())
    if ending == "reports":
        claimed.succeed(messages=["too late"])
    [send] = rig.wait(2 if ending == "reports" else LEASE, renewing=[claimed], lost_after=100)
    assert rig.finish(second, send)["messages"] == ["b", "re: b"]


def test_a_series_waits_for_code_to_stop_with_one_message_however_many_runs_were_replaced(rig, talk):
    claimed = rig.claim(*rig.advance(talk.say("a")))
    for number in range(10):
        talk.say(f"queued {number}")
    talk.say("b", if_busy="replace")

    assert rig.wait(3, renewing=[claimed]) == []

    assert rig.redis.zcard(rig.key("outbox")) == 1


def test_a_replacement_waits_for_the_undoing_and_on_end(rig):
    calls = []
    graph = chat(undo=lambda state: calls.append("undo")).on_end(lambda result: calls.append(result["_status"]))
    talk = Talk(rig, graph)
    talk.turn("ask")

    second = talk.say("b", if_busy="replace")
    talk.work()

    assert calls == ["undo", "cancelled", "done"] and second.result(0)["messages"] == ["b", "re: b"]


def test_a_cancel_that_a_failover_has_lost_is_made_again(own_rig):
    talk = Talk(own_rig, chat())
    first, _ = talk.turn("ask")
    talk.say("b", if_busy="replace")
    own_rig.before("give_turn", snapshot(own_rig))

    talk.work(4)

    assert first.status() == "cancelled" and talk.messages == ["b", "re: b"]


@pytest.mark.parametrize("fate", ["fails", "is cancelled", "is deleted", "is quarantined"])
def test_a_run_that_is_not_done_carries_nothing_and_holds_up_nobody(rig, talk, fate):
    talk.turn("a")
    live, queued, last = talk.say("fail"), talk.say("fail"), talk.say("c")

    for run in (queued, live):
        if fate == "is cancelled":
            run.cancel()
        elif fate == "is deleted":
            run.delete(force=True)
        elif fate == "is quarantined":
            assert [rig.steps.record_error(run._uid, "broken") for _ in range(3)][-1]
    talk.work()

    assert last.result(0)["messages"] == talk.messages == ["a", "re: a", "c", "re: c"]


def test_only_the_latest_run_can_be_retried(rig, talk):
    talk.turn("a")
    (older, _), (latest, _) = talk.turn("fail"), talk.turn("fail")

    with pytest.raises(RunConflict, match="not the latest of its series"):
        older.retry()
    latest.retry(private={"_mended": True})
    talk.say("c")
    talk.work()

    assert talk.messages == ["a", "re: a", "fail", "re: fail", "c", "re: c"]


@pytest.mark.parametrize("has_turn", [False, True])
def test_a_run_that_was_cancelled_before_it_started_waits_again_when_it_is_retried(rig, talk, has_turn):
    first, second = talk.say("a"), talk.say("b")
    [send] = rig.wait(1)
    second.cancel()
    if has_turn:  # Its turn joins the inbox behind the cancel.
        rig.finish(first, send)
        rig.deliver()
    assert rig.finish(second)["_status"] == "cancelled"

    second.retry()
    if not has_turn:
        assert rig.wait(0.5) == []
        rig.perform(send)
    talk.work()

    assert second.result(0)["messages"] == ["a", "re: a", "b", "re: b"]
    ends = [event.type for event in second.events() if event.type.startswith("graph_")]
    assert ends == ["graph_start", "graph_end"] * 2


def test_a_queued_run_keeps_its_signals_and_private_keys_and_its_deadline_waits(rig, talk):
    paused, _ = talk.turn("ask")
    receiving = talk.say("receive", deadline=5)
    rig.client.submit("chat", {"messages": ["fail"], "_mended": True}, series="ana")
    receiving.signal("note", "early")
    rig.wait(10)

    paused.cancel()
    talk.work()

    assert talk.messages == ["receive", "re: early", "fail", "re: fail"]


@pytest.mark.parametrize(("wave", "patch"), [(0, {"messages": ["a", "re: a", "edited"]}), (1, {"topic": "edited"})])
def test_a_fork_joins_only_when_asked_and_replaces_the_carried_state(rig, talk, wave, patch):
    _, (second, _), _ = talk.turn("a"), talk.turn("b"), talk.turn("c")
    paused, _ = talk.turn("ask")

    aside = rig.finish(second.fork(wave, patch))
    fork = second.fork(wave, patch, series="ana")
    talk.say("d")
    talk.work()
    assert (fork.status(), kinds(fork), talk.series.state()["turns"]) == ("running", ["turn"], 3)
    paused.answer(paused.interrupts()[0].id, "yes")
    talk.work()

    assert aside["messages"] == ["a", "re: a", *(["b", "re: b"] if wave else ["edited", "re: edited"])]
    assert talk.series.state() == {"messages": [*aside["messages"], "d", "re: d"], "turns": 3, "topic": aside["topic"]}


def test_explain_advises_a_retry_only_for_the_latest_run(rig, talk):
    failed, _ = talk.turn("fail")
    assert "wavegraph retry" in str(failed.explain())

    talk.turn("ask")
    replaced = talk.say("b")
    talk.say("c", if_busy="replace")
    talk.work()

    assert (kinds(failed), kinds(replaced)) == (["failed", "superseded"], ["stopped", "superseded"])
    assert "wavegraph retry" not in f"{failed.explain()} {replaced.explain()}"
    assert "fork it" in str(failed.explain()) and "fork it" not in str(replaced.explain())


def test_a_run_that_has_not_started_cannot_be_forked_or_exported(rig, talk):
    talk.say("a")
    rig.advance(queued := talk.say("b"))

    for refused in (lambda: queued.fork(0), queued.export):
        with pytest.raises(RunConflict, match="has not started"):
            refused()


def test_a_fork_and_an_export_have_the_carried_values_for_themselves(rig, talk, tmp_path):
    runs = [talk.turn(long(number))[0] for number in range(12)]
    expected, fork = talk.messages, runs[-1].fork(1)
    (tmp_path / "run.json").write_text(runs[-1].export())

    talk.series.delete()

    assert rig.finish(fork)["messages"] == expected
    assert chat().run({"messages": ["b"]}, checkpoint=tmp_path / "run.json")["messages"] == [*expected, "b", "re: b"]


def test_carried_state_outlives_its_runs_until_the_series_is_idle_for_too_long(rig, talk):
    expire = rig.client._cluster.series.expire
    for number in range(6):
        talk.turn(long(number))
    expected = talk.messages
    rig.database.time += 100
    rig.retention.collect(50)
    assert rig.client.runs() == [] and talk.messages == expected

    paused, _ = talk.turn("ask")
    rig.database.time += 1_000
    expire(500)
    paused.cancel()
    talk.work()
    expire(500)
    assert talk.messages == expected
    rig.database.time += 501
    expire(500)

    assert talk.series.state() == {} and paused.result(0)["messages"] == [*expected, "ask"]
    paused.delete()
    assert talk.keys() == []


def test_deleting_a_series_leaves_nothing(rig, talk):
    index = rig.client._cluster.series
    uid = index.open("ana")
    done, _ = talk.turn(long(1))
    paused, _ = talk.turn("ask")
    talk.say("c")

    with pytest.raises(RunConflict, match="use force"):
        talk.series.delete()
    assert index.uid("ana") == uid
    talk.series.delete(force=True, by="ben")
    talk.work()

    assert [(each.by, each.details["series"]) for each in rig.client.audit("delete")] == [("ben", "ana")] * 3
    assert (talk.series.state(), talk.keys(), rig.client.runs()) == ({}, [], [])
    for run in (done, paused):
        with pytest.raises(UnknownRun):
            run.status()
    assert talk.turn("d")[1]["messages"] == ["d", "re: d"] and index.uid("ana") not in (None, uid)


def test_deleting_what_a_series_carries_is_in_the_audit_log_even_if_it_has_no_run_left(rig, talk):
    talk.turn("a")[0].delete()
    rig.lose_replies()

    talk.series.delete(by="ana")
    talk.series.delete(by="ben")

    [entry] = rig.client.audit("delete_series")
    assert (entry.by, entry.graph, entry.details) == ("ana", "chat", {"series": "ana", "force": False})


def test_a_run_that_finishes_while_its_series_is_deleted_carries_nothing(rig, talk):
    run = talk.say("a")
    rig.perform(*rig.advance(run))
    rig.before("delete", lambda: rig.advance(run))

    talk.series.delete(force=True)
    talk.work()

    assert (talk.series.state(), talk.keys()) == ({}, [])


def test_every_script_can_be_replayed(rig, talk):
    # A replayed `take_outbox` or `take_due` finds nothing, so nothing would ever move.
    rig.database.around = lambda name, arguments, run: run() if name.startswith("take_") else (run(), run())[1]
    for number in range(5):
        talk.say(long(number))
    talk.work()
    talk.say("ask")
    talk.say("z", if_busy="replace")
    talk.work()

    assert talk.messages[::2] == [*map(long, range(5)), "z"]
    talk.series.delete()
    assert talk.keys() == []


def test_values_that_a_failover_loses_halfway_are_copied_again(own_rig, monkeypatch):
    talk = Talk(own_rig, chat())
    talk.turn(long(0) * 5)
    run = talk.say(long(1))
    expected = own_rig.finish(run)["messages"]
    monkeypatch.setattr("wavegraph.store.parts.BUDGET", 1)
    roll_back = snapshot(own_rig)
    own_rig.before("carry", lambda: own_rig.before("carry", roll_back))

    run.delete()

    assert talk.messages == expected


def test_a_done_run_whose_values_are_damaged_carries_nothing(rig, talk, caplog):
    talk.turn("a")
    rig.finish(damaged := talk.say(long(1)))
    rig.redis.delete(rig.key("run", damaged._uid, "values"))
    with pytest.raises(DamagedRecord):
        talk.series.state()

    talk.say("c")
    talk.work()

    assert talk.messages == ["a", "re: a", "c", "re: c"] and "goes on without the state of its last run" in caplog.text


def test_a_version_that_does_not_carry_a_key_passes_it_on(rig, talk):
    talk.turn("a")
    rig.publish(chat(carry=["turns"]))
    assert talk.turn("b")[1]["messages"] == ["b", "re: b"]

    rig.publish(chat(retries=1))

    assert talk.turn("c")[1]["messages"] == ["a", "re: a", "c", "re: c"] and talk.series.state()["turns"] == 3


def test_an_input_that_cannot_be_added_is_refused_or_fails_its_run(rig, talk):
    with pytest.raises(InvalidInput, match="takes list, not str"):
        rig.client.submit("chat", {"messages": "a"}, series="ana")
    talk.turn(long(1))
    options = rig.coordinator.options
    rig.coordinator.options = type(options)(max_value_bytes=2_500)

    run, result = talk.turn(long(2))

    assert result["_status"] == "failed" and "WAVEGRAPH_MAX_VALUE_BYTES" in result["errors"]["_graph"]
    rig.coordinator.options = options
    run.retry()
    talk.work()
    assert talk.messages[::2] == [long(1), long(2)]


class Typed(BaseModel):
    user: str
    notes: list[str] = []
    mood: str = "calm"


def test_a_typed_input_may_leave_out_what_is_carried(rig):
    graph = Graph("typed", state=Typed, reducers={"notes": "append"}, carry=["user", "notes", "mood"])
    graph.node("note", lambda state: {"notes": [state["user"]]}).edge(START, "note")

    with pytest.raises(InvalidInput, match="user"):
        rig.finish(rig.submit(graph, {}, series="s"))
    for given in ({"user": "ana", "mood": "cross"}, {}, Typed(user="ben")):
        rig.deliver()
        rig.finish(rig.submit(graph, given, series="s"))

    assert rig.client.series("s").state() == {"user": "ben", "notes": ["ana", "ana", "ben"], "mood": "cross"}


def at(rig, seconds):
    return datetime.fromtimestamp(rig.database.time + seconds, UTC)


def test_a_run_starts_at_its_time_and_its_deadline_with_it(rig):
    start_at = at(rig, 20)
    run = rig.submit(parallel("a"), start_at=start_at, deadline=5)

    assert rig.wait(19) == [] and (run.status(), kinds(run)) == ("running", ["start_at"])
    result = rig.finish(run, *rig.wait(1.5))

    assert result["_status"] == "done" and result["_ms"] < 2_000 and next(run.events()).time >= start_at
    assert rig.finish(rig.submit(parallel("a"), start_at=at(rig, -60)))["_status"] == "done"


def test_a_delayed_run_can_be_cancelled_and_a_retry_waits_again(rig):
    run = rig.submit(parallel("a"), start_at=at(rig, 10))
    rig.advance(run)

    run.cancel()
    assert (rig.finish(run)["_status"], run.result(0)["_waves"]) == ("cancelled", [])
    assert not rig.redis.exists(rig.key("timers"))
    run.retry()

    assert rig.wait(9) == [] and rig.finish(run, *rig.wait(1.5))["_status"] == "done"


@pytest.mark.filterwarnings("error")
def test_a_run_that_has_not_started_moves_to_a_new_version_without_a_warning(rig):
    run = rig.submit(parallel("a"), start_at=at(rig, 10))
    run.cancel()
    rig.finish(run)
    rig.publish(parallel("b"))

    run.retry()

    assert rig.wait(9) == [] and rig.finish(run, *rig.wait(1.5))["_waves"] == [["b"]]


def test_a_delayed_run_keeps_its_place_in_its_series(rig, talk):
    talk.say("a", start_at=at(rig, 10), run_id="later")
    behind = talk.say("b")

    assert rig.wait(9) == [] and "'later', which has yet to start" in str(behind.explain())
    talk.work(1.5)
    assert talk.messages == ["a", "re: a", "b", "re: b"]


def test_a_cluster_of_a_release_without_series_is_named(rig, talk, monkeypatch):
    monkeypatch.setattr(Members, "alive", lambda _: [Member("coordinator")])

    for options in ({}, {"series": None, "start_at": at(rig, 5)}):
        with pytest.raises(RunConflict, match="every live coordinator that handles it is of a release without"):
            talk.say("a", **options)


def stored_bytes(rig):
    keys = [key for key in rig.redis.keys(rig.key("*")) if ":queue:coordinators" not in key]
    return sum(rig.redis.memory_usage(key, samples=0) for key in keys)


def test_300_turns_store_their_state_once_and_cost_the_same_to_submit(rig, talk, monkeypatch):
    execute, traffic, costs = rig.database._execute, [], {}

    def counted(*words, **options):
        traffic.append(len(str((words, answer := execute(*words, **options)))))
        return answer

    for number in range(1, 301):
        with monkeypatch.context() as patch:
            patch.setattr(rig.database, "_execute", counted)
            run = talk.say(long(number), run_id=f"{number:03}")
        costs[number], traffic[:] = (len(traffic), sum(traffic)), []
        rig.perform(*rig.advance(run))
        rig.advance(run)
        rig.deliver()

    assert talk.messages[::2] == [*map(long, range(1, 301))]
    print(f"{stored_bytes(rig):,} bytes; commands and bytes of submits 3 and 300: {costs[3]}, {costs[300]}")
    assert stored_bytes(rig) < 8e6
    assert costs[300][0] == costs[3][0] and costs[300][1] < 1.02 * costs[3][1]


def test_a_key_that_is_overwritten_does_not_pile_up(rig):
    graph = Graph("notes", carry=["note"]).edge(START, "write")
    graph.node("write", lambda state: {"note": long(state["n"]) * 20, "before": state.get("note", "")[:2]})

    def play(number):
        rig.finish(run := rig.submit(graph, {"n": number}, series="s"))
        rig.deliver()
        return run

    *earlier, last = map(play, range(10, 40))
    assert [run.state(0)["note"][:2] for run in earlier[1:]] == [*map(str, range(10, 38))]
    for run in earlier:
        run.delete()

    assert sum(rig.redis.memory_usage(key, samples=0) for key in rig.redis.keys(rig.key("carried", "*"))) < 200_000
    assert last.result(0)["before"] == "38" and rig.client.series("s").state() == {"note": long(39) * 20}
