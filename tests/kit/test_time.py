"""The test kit skips time."""

import sys
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.behaviour.sketches import of_type
from wavegraph import START, Graph, NodeEndEvent, NodeErrorEvent, WavegraphWarning, request_human_input
from wavegraph.testing import NO_ANSWER, CrashTestFailed, crash_test, run_graph, stubbed

DAY = 86_400


def days(result):
    return round(result["_ms"] / 1000 / DAY, 2)


def beside(**nodes):
    graph = Graph("g").edge(START, *nodes)
    for name, fn in nodes.items():
        graph.node(name, fn)
    return graph


def sleeping(count):
    return lambda state, ctx: ctx.sleep(count * DAY)


def asking(state):
    return {"ok": request_human_input("Go on?", schema=bool, timeout=3 * DAY, default=False)}


def by_the_calendar(state, ctx):
    began = datetime.fromisoformat(ctx.step("began", lambda: datetime.now(UTC).isoformat()))
    ctx.sleep(timedelta(days=5))
    ctx.sleep(until=datetime.now(UTC) + timedelta(days=3))
    ctx.sleep(until=began + timedelta(days=14))
    return {"seen": round((datetime.now(UTC) - began) / timedelta(days=1))}


def test_timers_go_off_in_order():
    events = []
    graph = beside(late=sleeping(14), ask=asking, early=sleeping(1))

    result = run_graph(graph, plugins=[events.append])

    ends = [(end.node, round((end.time - events[0].time) / timedelta(days=1))) for end in of_type(events, NodeEndEvent)]
    assert ends == [("early", 1), ("ask", 3), ("late", 14)]
    assert (result["ok"], days(result)) == (False, 14)


def test_a_scripted_answer_comes_before_any_skip():
    assert run_graph(beside(nap=sleeping(14), ask=asking), answers={"ask": True})["ok"] is True


def test_a_question_alone_times_out_only_if_the_script_says_so():
    graph = beside(ask=asking)

    assert run_graph(graph)["_status"] == "paused"
    assert days(result := run_graph(graph, answers={"ask": NO_ANSWER})) == 3 and result["ok"] is False
    assert days(result := run_graph(graph, answers={"ask": NO_ANSWER}, deadline=DAY)) == 1
    assert result["_status"] == "failed"
    assert run_graph(beside(ask=lambda s: request_human_input("?")), answers={"ask": NO_ANSWER})["_status"] == "paused"


def test_the_deadline_counts_a_sleep_and_the_timeout_does_not():
    graph = Graph("g").node("nap", sleeping(14), timeout=60).edge(START, "nap")

    assert run_graph(graph, deadline=15 * DAY)["_status"] == "done"
    assert days(result := run_graph(graph, deadline=10 * DAY)) == 10 and "deadline" in str(result["errors"])


def test_backoffs_take_their_time_on_the_clock_but_none_in_a_stubbed_copy():
    graph, events = Graph("g").node("down", lambda state: 1 / 0, retries=2, backoff=100).edge(START, "down"), []

    result = run_graph(graph, plugins=[events.append])

    waited = sum(error.retry_in or 0 for error in of_type(events, NodeErrorEvent))
    assert result["_ms"] / 1000 >= waited >= 150
    stubbed(graph, {}).run(plugins=[events.append])
    assert [error.retry_in for error in of_type(events, NodeErrorEvent)[3:]] == [0, 0, None]


def test_the_calendar_of_nodes_skips_too_and_is_put_back():
    before, events = time.time(), []

    result = run_graph(beside(plan=by_the_calendar), plugins=[events.append])

    untils = [round((each.until - events[0].time) / timedelta(days=1)) for each in events if each.type == "node_wait"]
    assert (untils, result["seen"]) == ([5, 8, 14], 14)
    assert time.time() - before < DAY


def test_without_time_machine_a_sleep_until_a_time_is_warned_of(monkeypatch):
    monkeypatch.setitem(sys.modules, "time_machine", None)

    assert days(run_graph(beside(nap=sleeping(14)))) == 14
    with pytest.warns(WavegraphWarning, match=r"pip install '\.\[testing\]'"):
        run_graph(beside(plan=by_the_calendar))


def test_crash_test_crashes_around_each_sleep():
    mails = []

    def trial(send):
        def remind(state, ctx):
            ctx.sleep(11 * DAY)
            ctx.step("mail", send, ctx.idempotency_key)
            ctx.sleep(3 * DAY)

        return beside(remind=remind, ask=asking)

    options = {"answers": {"ask": True}, "reset": mails.clear, "effects": lambda: len(mails)}
    report = crash_test(trial(lambda key: key in mails or mails.append(key)), **options)
    assert days(report.result) == 14 and report.crashes >= 6 and "remind" in report.repeated
    with pytest.raises(CrashTestFailed, match=r"effects\(\) was 2 instead of 1"):
        crash_test(trial(mails.append), **options)
