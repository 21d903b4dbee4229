import re

import pytest

from tests.client import graphs
from tests.client.helpers import at_rest, finding, kinds, record_key, unserved
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Client, Graph


def test_with_nothing_up_it_names_all_that_is_missing(cluster):
    run = cluster.client.submit(graphs.double, {"n": 1}, run_id="order-17")

    text = str(run.explain())

    assert kinds(run) == ["no_coordinator", "pending", "no_worker"]
    assert text.startswith("Run 'order-17' of 'double' was accepted ")
    assert "`wavegraph coordinator`" in text
    assert "No live worker serves 'double'." in text


def test_a_cancel_that_nobody_has_acted_on(cluster):
    run = cluster.client.submit(graphs.double, {"n": 1})
    run.cancel()

    assert kinds(run) == ["no_coordinator", "pending"]
    assert "A cancel is recorded" in str(run.explain())


def test_a_queue_that_nobody_serves(client):
    run = client.submit("painter")

    found = finding(run, "no_worker")

    assert found.text.startswith("No live worker serves the queue 'gpu', where 'paint' has been queued for ")
    assert found.remedy == "Start a worker: `wavegraph worker MODULE --queue gpu`."
    run.cancel()


def test_running_on_a_worker_with_its_timeout_and_the_deadline(client, gate):
    run = client.submit("slow", gate, deadline=7000)
    [worker] = [each.id for each in client.workers().workers if each.queues == ["default"]]

    wait_for(lambda: "It times out in 8 min" in finding(run, "running").text)

    assert re.match(
        rf"'wait' has been running on {worker} for .* \(since .*\d\d:\d\d:\d\dZ\)", finding(run, "running").text
    )
    assert kinds(run) == ["running", "deadline"]


def test_queued_behind_others_and_priority_goes_first(client, gate, ledger):
    first = client.submit("narrow", gate)
    ledger.wait_for_call("wait")
    waiting = []
    for priority in ("low", "normal", "normal", "high"):
        waiting.append(client.submit("narrow", gate, priority=priority))
        finding(waiting[-1], "queued")
    low, second, third, high = waiting

    assert "at the front of the queue 'narrow'. It has 1 worker, with 1 of 1 slot busy." in finding(high, "queued").text
    assert "behind about 2 tasks" in finding(third, "queued").text
    assert "behind about 3 tasks" in finding(low, "queued").text
    [queue] = [each for each in client.workers().queues if (each.graph, each.name) == ("narrow", "narrow")]
    assert (queue.depth, queue.workers) == (4, 1)
    assert queue.oldest_wait > 0

    ledger.open("go")
    low.result(PATIENCE)
    assert ledger.notes("wait") == [first.id, high.id, second.id, third.id, low.id]


def test_waiting_for_a_limit(client, gate, ledger):
    client.submit("metered", gate | {"tenant": "acme"})
    ledger.wait_for_call("wait")
    finding(client.submit("metered", gate | {"tenant": "acme"}), "limit")

    assert finding(client.submit("metered", gate | {"tenant": "acme"}), "limit").text == (
        """'wait' waits for the limit 'api' for tenant="acme", behind about 1 task: """
        "1 of 1 place taken, 1 of 500 starts in 60 s used."
    )


def test_backing_off(client):
    run = client.submit("resting")

    text = finding(run, "backoff").text

    assert re.fullmatch(
        r"'call' is backing off after RuntimeError: boom\. Attempt 2 of 3 starts in .* \(at .*\)\.", text
    )
    run.cancel()


def test_paused_on_questions(client):
    run = at_rest(client, "pair", run_id="it's a pair")
    name, age = sorted(run.explain().findings, key=lambda each: each.nodes, reverse=True)
    ids = {each.node: each.id for each in run.interrupts()}

    assert "has been paused for" in run.explain().headline
    assert name.text.startswith("'name' asked 'Name?', and has had no answer for ")
    assert name.remedy == f"Answer it: `wavegraph answer 'it'\"'\"'s a pair' --question {ids['name']}`."
    assert "It takes its default in 10 min" in age.text


def test_many_questions_are_abridged(client):
    run = at_rest(client, "survey", {"items": list(range(12))})

    assert kinds(run) == ["question"] * 5 + ["more", "map"]
    assert finding(run, "more").count == 7
    run.cancel()


def test_a_failure_with_its_traceback(client, gate):
    run = at_rest(client, "press", gate, run_id="inkless")

    [found] = run.explain().findings

    assert (found.kind, found.text, found.nodes) == ("failed", "'print' failed: ValueError: out of ink", ["print"])
    assert 'raise ValueError("out of ink")' in str(run.explain())
    assert "`wavegraph retry inkless`" in found.remedy


def test_a_failure_two_subgraphs_down_is_told_once(client, gate):
    [found] = at_rest(client, "nested", gate).explain().findings

    assert found.text == "'outer/inner/print' failed: ValueError: out of ink"
    assert "in fragile" in found.traceback


def test_failed_items_are_told_together(client):
    whole, items = at_rest(client, "inverse", {"items": [1, 0, 2, 0, 0]}).explain().findings

    assert whole.text.startswith("'invert' failed: 3 of 5 items failed")
    assert items.text.startswith("3 items of 'invert' failed, as 'invert[1]' did: ZeroDivisionError")
    assert items.nodes == ["invert[1]", "invert[3]", "invert[4]"]


@pytest.mark.parametrize(
    ("graph", "kind", "words"),
    [
        ("stall", "stalled", "'edit' never ran: it waits for 'b', which 'classify' did not route to."),
        ("nested_stall", "stalled", "Inside 'outer', 'edit' never ran"),
        ("clash", "failed", "'a' and 'b' both wrote 'k', so wave 1 was not merged."),
        ("spin", "exhausted", "'lap' was due again, but has had its max_visits=3."),
        ("rescued", "handled", "Its on_error node, 'refund', took over."),
    ],
)
def test_each_way_to_end_badly(client, graph, kind, words):
    [found] = at_rest(client, graph).explain().findings

    assert found.kind == kind
    assert words in str(found)


def test_a_done_run_needs_one_line(client):
    text = str(at_rest(client, "double", {"n": 1}, run_id="plain").explain())

    assert re.fullmatch(r"Run 'plain' of 'double' finished .* ago, after 1 wave\.", text)


def test_a_deadline_that_was_missed(client):
    explanation = at_rest(client, unserved(), deadline=0.05).explain()

    assert [each.text for each in explanation.findings] == [
        "The run was stopped with work left: deadline=0.05 reached.",
        "'n0' was stopped unfinished.",
    ]


def test_it_reaches_into_a_map_of_subgraphs_and_so_does_cancel(client, gate, ledger):
    run = client.submit("batch", gate | {"items": list(range(5))})
    ledger.wait_for_call("wait", 2)

    tally = "The map 'each' has 0 of 5 items done, 2 in flight, 3 to come. Its concurrency=2 holds them back."
    assert finding(run, "map").text == tally
    assert finding(run, "running").text.startswith("2 items at 'each/wait' have been running on ")
    assert sorted(finding(run, "running").nodes) == ["each[0]/wait", "each[1]/wait"]

    run.cancel()
    assert finding(run, "stopped").text == "2 items at 'each/wait' were stopped unfinished."


@pytest.mark.parametrize("shape", ["wave", "map"])
def test_it_stays_short_and_cheap_however_wide_the_run(client, monkeypatch, shape):
    if shape == "wave":
        run = client.submit(unserved(1_000))
    else:
        graph = Graph(unserved().name).map("square", lambda item, state: item, over="items", key="out")
        run = client.submit(graph.edge(START, "square"), {"items": [0] * 100_000})
    wait_for(lambda: finding(run, "no_worker").count == 1_000)
    database, calls = client._cluster.database, []
    call = database.call
    monkeypatch.setattr(database, "call", lambda *given, **named: calls.append(1) or call(*given, **named))

    text = str(run.explain())

    assert {"wave": "'n0', 'n1', 'n2' and 997 more", "map": "1,000 items of 'square'"}[shape] in text
    assert len(text) < 500
    assert len(calls) < 20
    run.cancel()


def test_a_run_that_moves_between_any_two_reads_does_not_starve_it(live, client, monkeypatch):
    run = client.submit("laps", {"n": 0, "until": 10**6})
    wait_for(lambda: run.explain().wave > 150, "a record too large to come in one read")
    watched, database = Client(live.url, prefix=live.prefix).get(run.id), client._cluster.database
    call = database.call

    def once_it_has_moved(*given, **named):
        seq = watched.summary().seq
        wait_for(lambda: watched.summary().seq > seq)
        return call(*given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(database, "call", once_it_has_moved)
        explanation, history, forked = run.explain(), run.history(), run.fork(100, {"until": 101})
    run.cancel()

    assert explanation.status == "running"
    assert "damaged" not in [each.kind for each in explanation.findings]
    assert history[99].changes == {"n": 100}
    assert forked.result(PATIENCE)["n"] == 101


def test_users_text_cannot_steer_a_terminal_or_forge_a_line(client):
    run = at_rest(client, "rescued", {"message": "\x1b[2J\n- All is well."}, run_id="odd\x07id")

    text = str(run.explain())

    assert not re.search(r"[\x00-\x09\x0b-\x1f]|^- All is well", text, re.MULTILINE)


@pytest.mark.parametrize(("field", "value", "words"), [("scope/0", "{", "is damaged"), ("format", "99", "Upgrade")])
def test_a_record_that_cannot_be_read(live, client, redis_server, field, value, words):
    run = at_rest(client, "double", {"n": 1})
    redis_server.client.hset(record_key(live, run), field, value)

    assert words in finding(run, "damaged").text


def test_a_run_that_coordinators_gave_up_on(live, client, redis_server):
    run = at_rest(client, "approval", {"title": "Tides"})
    [question] = run.interrupts()
    redis_server.client.hset(record_key(live, run), "work/0//approve", "{")
    run.answer(question.id, True)
    wait_for(lambda: run.status() == "failed")

    assert "Coordinators gave up on it" in finding(run, "damaged").text
    assert "a work row of the run's record is damaged" in finding(run, "damaged").text
