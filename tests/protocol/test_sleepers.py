"""Sleeping runs on a real Redis, whose clock the test moves by years."""

import io
import json
from unittest.mock import ANY

import pytest

from tests.protocol.rig import LEASE
from wavegraph import START, ConsoleTrace, Graph, Limit
from wavegraph.store.metrics import Metrics
from wavegraph.web.metrics import exposition

YEAR = 365 * 86_400


def nap(state, ctx):
    ctx.sleep(YEAR)
    return {"rested": True}


def napper(fn=nap, **options):
    return Graph("napper").node("nap", fn, **options).edge(START, "nap")


def settle(rig, run, sends=()):
    """Perform whatever can be done now."""
    sends = [*sends, *rig.advance(run)]
    while sends:
        rig.perform(sends.pop(0))
        sends += rig.advance(run)
    return run


def skip(rig, run, seconds):
    rig.database.time += seconds
    rig.steps.sweep(LEASE)
    return settle(rig, run)


def waits_explained(run):
    return [each for each in run.explain().findings if each.kind == "wait"]


def test_explain_and_the_console_say_what_sleeps_and_until_when(rig):
    graph = Graph("g").node("inner", napper()).map("each", lambda n, ctx: ctx.sleep(n), over="ns", key="out")
    run = settle(rig, rig.submit(graph.edge(START, "inner", "each"), {"ns": [9_000, 7_200, 9_000, 9_000]}, run_id="r"))
    skip(rig, run, 3_600)

    items, inner = waits_explained(run)

    assert run.explain().headline == "Run 'r' of 'g' is waiting in wave 1."
    assert (items.count, items.nodes[0], inner.nodes) == (4, "each[1]", ["inner/nap"])
    assert items.text == (
        "4 items of 'each' are waiting. 'each[1]' has waited in ctx.sleep(7200) for 60 min (since 03:33:20Z). "
        "It wakes in 60 min (at 05:33:20Z)."
    )
    assert inner.text.endswith("It wakes in 365 days (at 2034-05-18 03:33:20Z).")
    assert run.interrupts() == [] and rig.client._cluster.questions.count() == 0
    trace = ConsoleTrace(shown := io.StringIO())
    for event in rig.events(run, "node_wait"):
        trace(event)
    assert "inner/nap waits in ctx.sleep(31536000), until 2034-05-18 03:33:20Z" in shown.getvalue()
    assert shown.getvalue().count("each[") == 3


def test_a_year_of_sleep_is_in_no_histogram(rig):
    graph = Graph("g").node("inner", napper()).node("after").edge(START, "inner").edge("inner", "after")
    run = skip(rig, settle(rig, rig.submit(graph)), YEAR)

    [tally] = Metrics(rig.database).tallies()

    assert run.status() == "done" and tally.subjects("node") == ["after"]
    assert tally.histogram("wave")[0][-1] == ("+Inf", 1) and tally.histogram("wave")[1] < 1


def wake_times(rig, run):
    return [event.until.timestamp() for event in rig.events(run, "node_wait")]


def test_a_sleep_outlasts_its_timeout_and_retention_and_never_ends_early(rig):
    run = skip(rig, settle(rig, rig.submit(napper(timeout=5))), YEAR - 1)
    rig.retention.collect(60)

    assert run.status() == "running" and not rig.events(run, "node_wait_end")
    with pytest.raises(TimeoutError):
        run.result(0)
    assert skip(rig, run, 1).result(0)["rested"] is True


def test_the_deadline_ends_a_sleep_and_leaves_no_timer(rig):
    run = skip(rig, settle(rig, rig.submit(napper(), deadline=60)), 60)

    assert run.status() == "failed" and rig.redis.zcard(rig.key("timers")) == 0
    assert [end.outcome for end in rig.events(run, "node_wait_end")] == ["withdrawn"]


def test_a_retry_after_a_cancel_keeps_the_wake_time(rig):
    run = skip(rig, settle(rig, rig.submit(napper())), 100)
    run.cancel()
    assert skip(rig, run, 100).status() == "cancelled" and rig.redis.zcard(rig.key("timers")) == 0

    run.retry()

    first, second = wake_times(rig, settle(rig, run))
    assert first == second and skip(rig, run, YEAR - 200).status() == "done"


def test_a_retry_after_the_wake_time_goes_on_at_once(rig):
    run = settle(rig, rig.submit(napper()))
    run.cancel()
    settle(rig, skip(rig, run, YEAR + 5)).retry()

    assert skip(rig, settle(rig, run), 0).status() == "done" and len(rig.events(run, "node_end")) == 1


def test_a_failed_attempt_does_not_sleep_again(rig):
    def flaky(state, ctx):
        ctx.sleep(YEAR)
        assert ctx.attempt == 2

    run = skip(rig, settle(rig, rig.submit(napper(flaky, retries=1))), YEAR)

    assert skip(rig, run, 300).status() == "done" and len(wake_times(rig, run)) == 1


def test_a_fork_of_a_sleeping_run_sleeps_anew(rig):
    graph = Graph("g").node("first").node("nap", nap).edge(START, "first").edge("first", "nap")
    run = skip(rig, settle(rig, rig.submit(graph)), 100)

    fork = settle(rig, run.fork(1))

    assert wake_times(rig, fork)[0] - wake_times(rig, run)[0] == pytest.approx(100)
    assert (skip(rig, run, YEAR - 100).status(), settle(rig, fork).status()) == ("done", "running")
    assert skip(rig, fork, 100).status() == "done"


def test_sleeping_items_count_against_their_maps_concurrency(rig):
    graph = Graph("g").map("naps", lambda n, ctx: ctx.sleep(YEAR), over="ns", key="a", concurrency=2)
    run = settle(rig, rig.submit(graph.edge(START, "naps"), {"ns": [0, 1, 2]}))

    assert [wait.item for wait in rig.events(run, "node_wait")] == [0, 1]
    assert skip(rig, run, YEAR).status() == "running" and skip(rig, run, YEAR).status() == "done"


def test_a_sleeping_node_gives_its_permit_back(rig):
    graph = napper(limit=Limit("one", concurrent=1))

    runs = [settle(rig, rig.submit(graph)) for _ in range(2)]

    assert [len(wake_times(rig, run)) for run in runs] == [1, 1]


def test_a_sleeper_is_not_cached_and_adds_no_command_to_a_sweep_a_scrape_or_the_doctor(own_rig):
    rig = own_rig

    def commands():
        rig.database.time += 2
        rig.redis.config_resetstat()
        rig.coordinator.sweep(LEASE)
        rig.retention.collect(60)
        exposition(rig.client._cluster)
        rig.client.doctor()
        return {name: stats["calls"] for name, stats in rig.redis.info("commandstats").items()}

    settle(rig, rig.submit(napper()))
    *_, with_one = (commands() for _ in range(LEASE))  # The first sweeps spare the leases.
    for _ in range(20):
        settle(rig, rig.submit(napper()))
    *_, with_many = (commands() for _ in range(3))

    assert with_many == with_one and not rig.coordinator._kept


def wait_row(rig, run):
    rows = rig.redis.hgetall(rig.key("run", run._uid))
    return next((name, json.loads(text)) for name, text in rows.items() if name.startswith("question/"))


def test_an_unknown_field_of_an_ask_is_kept(rig):
    name, row = wait_row(rig, run := settle(rig, rig.submit(napper())))
    row["ask"] |= {"later": [1], "sleep": "named as its kind is"}
    row["ask"]["signature"]["later"] = 2
    rig.redis.hset(rig.key("run", run._uid), name, json.dumps(row))

    assert skip(rig, run, YEAR).status() == "done" and wait_row(rig, run)[1]["ask"] == row["ask"]


@pytest.mark.parametrize("where", ["fact", "row"])
def test_an_unknown_kind_of_wait_is_left_to_a_newer_coordinator(rig, where, caplog):
    run, send = rig.start(napper())
    rig.perform(send)
    key, inbox = rig.key("run", run._uid), rig.key("run", run._uid, "inbox")
    if where == "fact":
        rig.redis.lset(inbox, -1, rig.redis.lindex(inbox, -1).replace('"kind":"sleep"', '"kind":"later"'))
    else:
        name, row = wait_row(rig, settle(rig, run))
        rig.redis.hset(key, name, json.dumps(row).replace('"kind": "sleep"', '"kind": "later"'))
    before = rig.redis.hgetall(key) | {"stepping": ANY}

    for _ in range(4):
        skip(rig, run, YEAR)

    assert rig.redis.hgetall(key) == before and "left to a newer coordinator" in caplog.text
