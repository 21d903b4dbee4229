"""Readers get the same answers before a run is archived, after that, and after Redis has been emptied."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from unittest.mock import patch

import pytest

from tests.archive.rig import on_both, order
from tests.encryption.keys import OLD
from tests.protocol.test_children import only
from tests.protocol.test_series import chat
from wavegraph import ArchiveUnavailable, Client, RunConflict, UnknownGraph, UnknownRun
from wavegraph.store import finding
from wavegraph.store.archived import ArchivedRuns


def all_pages(listing, **options):
    pages = [listing(**options)]
    while pages[-1].cursor:
        pages.append(listing(cursor=pages[-1].cursor, **options))
    return [run for page in pages for run in page]


def of_run(client, run_id):
    run = client.get(run_id)
    return {
        "summary": run.summary(),
        "result": run.result(0),
        "events": (list(run.events()), list(run.events(3, types=["node_end"]))),
        "history": (run.history(), run.state(0), run.state(), run.lineage(), run.usage(), run.interrupts()),
        "export": json.loads(run.export()) | {"save": "random"},
        "explain": replace(run.explain(), headline=""),  # It says how long ago the run ended.
        "children": all_pages(run.children, limit=1),
        "graph": replace(run.describe(), versions=[]),
        "cancel": run.cancel(),
    }


def of_all(client, middle):
    filters = [
        {},
        {"graph": "order"},
        {"status": "failed"},
        {"graph": "order", "status": "done"},
        {"labels": {"customer": "1"}},
        {"labels": {"customer": "1", "shop": "a\0b"}},
        {"since": middle},
        {"until": middle},
        {"search": "order-1"},
        {"search": "ORDER-É"},
        {"search": "order-é"},
        {"search": "%_"},
        {"series": "ana"},
        {"failure": client.failures()[0]},
    ]
    answers = {
        str(each): (all_pages(client.runs, limit=3, **each), client.count(**each), client.failures(**each))
        for each in filters
    }
    assert all(count == len(runs) for runs, count, _ in answers.values())
    return answers | {
        "overview": [each for each in client.overview() if any(each.counts.values())],
        "series": list(islice(client.series("ana").events(types=["graph_end"]), 3)),
        "from a run": next(client.series("ana").events(from_run="turn-1")),
        "dry run": replace(client.delete_all(everything=True, dry_run=True), created=None),
    }


def fill(rig):
    for number, error in enumerate([None, "value", None, "value", "final", None]):
        labels = {"customer": str(number % 2), "shop": "a\0b"}
        rig.end(order(), {"error": error, "note": f"é\0{number}"}, run_id=f"order-{number}", labels=labels)
        rig.database.time += 1
    middle = datetime.fromtimestamp(rig.database.time, UTC)
    rig.end(order(), run_id="order-É %_")
    rig.end(order(), run_id="order-10")
    rig.client.get("order-0").fork(1, {"note": "forked"}, run_id="fork")
    rig.submit(order(), run_id="cancelled").cancel()
    rig.submit(only("parent", lambda state, ctx: {"got": [ctx.call("order")["charged"], str(ctx.spawn("order"))]}))
    for turn in range(3):
        rig.submit(chat(), {"messages": [str(turn) * 3000]}, series="ana", run_id=f"turn-{turn}")
    for _ in range(4):
        rig.work()
    return middle


@pytest.mark.parametrize(("rig", "keys"), [("sqlite", ""), ("postgres", ""), ("sqlite", OLD)], indirect=["rig"])
def test_every_reader_gets_the_same_answers(rig, keys, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", keys)
    middle, client = fill(rig), rig.client
    ids = rig.in_redis()

    def answers():
        of_runs = {(run_id, name): each for run_id in ids for name, each in of_run(client, run_id).items()}
        return of_runs | of_all(client, middle)

    before = answers()
    assert len(ids) == 16
    assert [group.count for group in client.failures()] == [2, 1]

    rig.archive()
    assert (rig.in_redis(), rig.in_archive()) == ([], ids)
    assert not [key for key in rig.database.contents() if key.startswith(("run", "labelled", "children", "ended"))]
    assert answers() == before

    rig.empty_redis()
    client = rig.client_of(rig.url)
    assert answers() == before
    client.close()


@on_both
def test_pages_keep_their_order_across_both_places(rig):
    ids = [f"run-{number:02}" for number in range(20)]
    for number, run_id in enumerate(ids):
        (rig.submit if number % 7 in (0, 1, 4) else rig.end)(order(), run_id=run_id, labels={"all": "yes"})
    rig.archive()
    assert len(rig.in_redis()) == 9

    with patch.object(finding, "_EXAMINED_IN_A_STEP", 3):
        for limit in (1, 2, 5, 50):
            assert [run.id for run in all_pages(rig.client.runs, limit=limit)] == ids[::-1]
        assert rig.client.count(labels={"all": "yes"}) == 20


def test_a_run_that_is_archived_between_two_reads_is_still_read(rig):
    run = rig.end(order(), {"note": "long" * 100})
    record = rig.client._cluster.runs.glance(run._uid).record

    rig.archive()

    assert record.public(record.refs(record.root.state))["charged"] == "long" * 10_000


def test_a_large_run_goes_and_returns_in_pages(rig):
    def talk(state, ctx):
        for number in range(600):
            ctx.emit(f"{number} " * 100)
        return {f"key{number}": str(number) * 100_000 for number in range(5)}

    run = rig.end(only("large", talk))
    keys = {key: rig.redis.type(key) for key in rig.redis.keys(rig.key("run", run._uid) + "*") if "chords" not in key}
    events, result = list(run.events()), run.result(0)

    rig.archive()
    assert (rig.in_redis(), list(run.events()), run.result(0)) == ([], events, result)

    with patch("wavegraph.store.parts.BUDGET", 500):
        rig.archived.restore(run._uid)
    rig.query("DELETE FROM wavegraph_contents")
    assert (list(run.events()), run.result(0)) == (events, result)
    assert {key: rig.redis.type(key) for key in keys if rig.redis.ttl(key) == -1} == keys


def test_a_repeated_submit_is_recognised_without_the_archive(rig, tmp_path):
    first = rig.end(order(), {"note": "a"}, run_id="order-1")
    unnamed = rig.end(order())
    rig.submit(chat(), {"messages": ["hi"]}, run_id="turn", series="ana")
    rig.work()
    rig.publish(order("other"))
    rig.archive()
    client = rig.client_of(f"sqlite:///{tmp_path}/no/such/folder.db")

    assert client.submit("order", {"note": "a"}, run_id="order-1")._uid == first._uid
    assert client.submit("order", run_id=unnamed.id)._uid == unnamed._uid
    client.submit("chat", {"messages": ["hi"]}, run_id="turn", series="ana")
    with pytest.raises(RunConflict, match="with another input"):
        client.submit("order", {"note": "b"}, run_id="order-1")
    with pytest.raises(RunConflict, match="of the graph 'order'"):
        client.submit("other", {"note": "a"}, run_id="order-1")
    with pytest.raises(RunConflict, match="in the series 'ana'"):
        client.submit("chat", {"messages": ["hi"]}, run_id="turn")
    assert rig.in_redis() == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "has no WAVEGRAPH_ARCHIVE"),
        ("sqlite:///{}/no/such/folder.db", "does not answer"),
        ("sqlite:///{}/another.db", "is not the one"),
    ],
)
def test_a_client_without_the_archive_is_told_that_the_run_is_archived(rig, tmp_path, monkeypatch, url, cause):
    rig.end(order(), run_id="old")
    rig.archive()
    rig.submit(order(), run_id="live")
    monkeypatch.setenv("WAVEGRAPH_ARCHIVE", url.format(tmp_path))

    with Client(rig.database.url, prefix=rig.database.endpoint.prefix) as client:
        repeat = client.submit("order", run_id="old")
        for read in (lambda: client.get("old").status(), repeat.result, repeat.retry, repeat.delete):
            with pytest.raises(ArchiveUnavailable, match=f"is archived.*{cause}|^the archive at .*{cause}"):
                read()
        with pytest.raises(ArchiveUnavailable, match=cause):
            client.runs()
        with pytest.raises(UnknownRun):
            client.get("never")
        assert [run.id for run in client.runs("order", "running")] == ["live"]
        assert client.get("live").status() == "running"
        assert [check.verdict for check in client.doctor() if check.name == "archive"][-1] != "ok"
    assert rig.client.get("old").status() == "done"


def test_a_repeated_submit_is_recognised_as_soon_as_redis_has_been_emptied(rig, tmp_path):
    old = rig.end(order(), {"note": "a"}, run_id="old")
    turns = []
    for name in ("first", "second"):
        turns.append(rig.submit(chat(), {"messages": [name]}, run_id=name, series="ana"))
        rig.work()
    rig.archive()
    rig.empty_redis()
    rig.publish(order())
    rig.publish(chat())

    assert rig.client.submit("order", {"note": "a"}, run_id="old")._uid == old._uid
    assert rig.client.submit("chat", {"messages": ["first"]}, run_id="first", series="ana")._uid == turns[0]._uid
    assert rig.client._cluster.series.is_latest("ana", turns[1]._uid)
    assert rig.in_redis() == []

    rig.client.submit("order", run_id="new")
    rig.client_of(f"sqlite:///{tmp_path}/no/such/folder.db").submit("order", run_id="while-away")
    rig.archiver.report("it hangs")
    with patch.object(ArchivedRuns, "transaction", side_effect=AssertionError("the submit has waited for it")):
        rig.client.submit("order", run_id="while-hanging")
    assert rig.in_redis() == ["new", "while-away", "while-hanging"]


def test_the_overview_shows_live_work_while_the_archive_is_away(rig, tmp_path):
    rig.end(order())
    rig.archive()
    live = rig.submit(order())

    [whole] = rig.client.overview()
    [partial] = rig.client_of(f"sqlite:///{tmp_path}/no/such/folder.db").overview()

    assert (whole.counts["done"], whole.lacks_archived) == (1, False)
    assert (partial.counts["done"], partial.lacks_archived) == (0, True)
    assert (partial.counts["running"], partial.oldest_running.id) == (1, live.id)


def test_an_emptied_redis_learns_the_ids_again_and_new_runs_come_after_the_old(rig):
    old = [rig.end(order(), run_id=f"old-{number}") for number in range(5)]
    rig.archive()
    rig.empty_redis()
    with pytest.raises(UnknownGraph):
        rig.client.runs("ordre")
    rig.submit(order(), run_id="new")
    assert [run.id for run in rig.client.runs(limit=2)] == ["new", "old-4"]

    with patch("wavegraph.store.archiver.RUNS_IN_A_SCRIPT", 2):
        rig.archive()

    assert [rig.client.submit("order", run_id=run.id)._uid for run in old] == [run._uid for run in old]
    assert rig.in_redis() == ["new"]
