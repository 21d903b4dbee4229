"""How long a blob lives. The test moves the clock, and takes the collector's turns."""

from contextlib import closing
from functools import partial
from unittest.mock import patch

import pytest

from tests.protocol.rig import Rig, snapshot
from wavegraph import START, BlobStoreUnavailable, Cache, ConfigurationError, Graph, UnknownBlob
from wavegraph.blobs.folder import Folder
from wavegraph.client.keys import key_uses
from wavegraph.coordinator.jobs.blobs import Collector
from wavegraph.store.blobs import GRACE_SECONDS, KEEP_SECONDS, BlobIndex
from wavegraph.store.series import SeriesIndex


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_BLOBS", str(tmp_path / "blobs"))
    return tmp_path / "blobs"


@pytest.fixture
def keys(monkeypatch):
    """Redis then sees no reference, so it knows only the blobs that it is told of."""
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", "a" * 43)


def alone(name, fn=lambda state: None, **options):
    return Graph(name, **options).node("a", fn).edge(START, "a")


def collect(rig, seconds=0):
    """The collector looks now, and again after that time."""
    collector = Collector(rig.database, rig.client._cluster.blobs.store)
    for step in (0, seconds):
        rig.database.time += step
        while collector.collect():
            pass


def exists(rig, blob):
    try:
        return rig.client.open(blob).read() == b"bytes"
    except UnknownBlob:
        return False


def settle(rig, run):
    for _ in range(20):
        for send in rig.wait(0.1):
            rig.perform(send)
    return run.result(0)


def assert_lives_until(rig, blob, release):
    collect(rig, 2 * KEEP_SECONDS)
    assert exists(rig, blob)
    release()
    collect(rig, GRACE_SECONDS)
    assert not exists(rig, blob)
    assert [key for key in rig.database.contents() if key.startswith("blobs")] == []


def test_a_blob_that_nothing_refers_to_stays_for_a_day(rig, folder):
    def crashing(state, ctx):
        ctx.put(b"bytes")
        raise RuntimeError

    upload = rig.client.put(b"bytes")
    run = rig.submit(alone("g", crashing))
    rig.finish(run)
    run.delete()

    collect(rig, KEEP_SECONDS - 1)
    assert exists(rig, upload) and len([*folder.iterdir()]) == 2
    collect(rig, 1)
    assert [*folder.iterdir()] == []


@pytest.mark.parametrize("place", ["input", "id", "private", "history", "journal", "emit", "answer", "signal", "item"])
def test_a_run_holds_a_blob_wherever_it_refers_to_it(keys, rig, place):
    blob = rig.client.put(b"bytes")
    rig.lose_replies()

    def node(state, ctx):
        ctx.step("s", lambda: place == "journal" and blob)
        ctx.emit(place == "emit" and blob)
        return {"v": place == "history" and [{"deep": blob}], "items": [1]}

    graph = Graph("g").node("a", node).map("m", lambda _: place == "item" and blob, over="items", key="out")
    graph.node("b", lambda state: {"v": None}).ask("q", "Well?", key="ok")
    graph.edge(START, "a").edge("a", "m").edge("m", "b").edge("b", "q")
    inputs = {"input": {"file": blob}, "id": {"file": blob.id}, "private": {"_file": blob}}
    run = rig.submit(graph, inputs.get(place))
    [question] = rig.finish(run)["_interrupts"]
    run.signal("unheard", place == "signal" and blob)
    run.answer(question["id"], place == "answer" and blob)
    assert rig.finish(run)["_status"] == "done"
    del rig.database.around

    assert_lives_until(rig, blob, run.delete)


def test_a_fork_holds_the_blobs_of_the_history_that_it_has(keys, rig):
    graph = alone("g", lambda state, ctx: {"file": ctx.put(b"bytes")}).node("b", lambda state: {"file": None})
    run = rig.submit(graph.edge("a", "b"))
    rig.finish(run)
    blob, fork = run.state(1)["file"], run.fork(2)
    rig.finish(fork)
    run.delete()

    assert_lives_until(rig, blob, fork.delete)


@pytest.mark.parametrize("last", ["parent", "child"])
def test_a_parent_and_its_child_each_hold_the_input_and_the_result(keys, rig, folder, last):
    rig.publish(alone("child", lambda state, ctx: {"out": ctx.put(b"bytes")}))

    def call(state, ctx):  # It starts twice, and must give its child the same blob.
        return {"got": ctx.call("child", {"in": ctx.put(b"bytes")}, run_id="child")}

    got = settle(rig, rig.submit(alone("parent", call), run_id="parent"))["got"]
    rig.client.get("child" if last == "parent" else "parent").delete()
    collect(rig, 2 * KEEP_SECONDS)

    assert {path.name for path in folder.iterdir()} == {got["in"]["id"], got["out"]["id"]}
    assert_lives_until(rig, got["in"], rig.client.get(last).delete)
    assert [*folder.iterdir()] == []


@pytest.mark.parametrize("end", ["delete", "expire"])
def test_a_series_holds_what_it_carries_and_a_run_what_it_was_given(keys, rig, end):
    graph = alone("g", lambda state, ctx: {"file": ctx.put(b"bytes")}, carry=["file"])
    first = rig.submit(graph, series="s")
    old = settle(rig, first)["file"]
    first.delete()
    collect(rig, 2 * KEEP_SECONDS)
    second = rig.submit(graph, series="s")
    new = settle(rig, second)["file"]
    collect(rig, GRACE_SECONDS)
    assert exists(rig, old)

    second.delete()
    collect(rig, GRACE_SECONDS)

    assert not exists(rig, old)
    ends = {"delete": rig.client.series("s").delete, "expire": lambda: SeriesIndex(rig.database).expire(1)}
    assert_lives_until(rig, new, ends[end])


def test_a_schedule_holds_its_input(keys, rig):
    old, new = rig.client.put(b"bytes"), rig.client.put(b"bytes")
    for blob in (old, new):
        schedule = rig.client.schedule("s", alone("g"), cron="0 0 29 2 *", input={"file": blob})
    schedule.pause()
    collect(rig, GRACE_SECONDS)

    assert not exists(rig, old)
    assert_lives_until(rig, new, schedule.delete)


def test_a_kept_signal_holds_its_value_until_it_expires_or_a_run_takes_it(keys, rig):
    unheard, heard = rig.client.put(b"bytes"), rig.client.put(b"bytes")
    rig.client.signal("scan", unheard, match="nobody", keep=60)
    rig.client.signal("scan", heard, match="key", keep=30 * KEEP_SECONDS)
    collect(rig, 59)
    assert exists(rig, unheard)
    collect(rig, 1)
    collect(rig, 2 * KEEP_SECONDS)
    assert not exists(rig, unheard)

    run = rig.submit(alone("g", lambda state, ctx: ctx.receive("scan", match="key") and None))
    assert settle(rig, run)["_status"] == "done"

    assert_lives_until(rig, heard, run.delete)


@pytest.mark.parametrize("hit", [False, True])
def test_a_cache_entry_holds_its_output_and_so_does_a_run_that_hits_it(keys, rig, hit):
    graph = Graph("g").node("a", lambda state, ctx: {"file": ctx.put(b"bytes")}, cache=Cache([], ttl=9 * KEEP_SECONDS))
    first = rig.submit(graph.edge(START, "a"))
    blob = settle(rig, first)["file"]
    first.delete()
    release = partial(rig.client.clear_cache, "g")
    if hit:
        second = rig.submit(graph)
        assert settle(rig, second)["file"] == blob
        release(), settle(rig, second)
        release = second.delete

    assert_lives_until(rig, blob, lambda: (release(), rig.wait(1)))


def test_a_key_cannot_be_dropped_while_a_blob_needs_it(keys, rig, monkeypatch):
    rig.client.put(b"bytes")
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", f"{'b' * 43},{'a' * 43}")

    assert key_uses(rig.client._cluster)[1].needed_by == {"blob": 1}
    monkeypatch.delenv("WAVEGRAPH_BLOBS")
    with pytest.raises(ConfigurationError, match="Set WAVEGRAPH_BLOBS"):
        key_uses(rig.database.client()._cluster)
    collect(rig, KEEP_SECONDS)
    assert key_uses(rig.client._cluster)[1].can_be_dropped


def released(rig):
    """A blob whose only run has just been deleted."""
    blob = rig.client.put(b"bytes")
    rig.submit(alone("g"), {"file": blob}).delete(force=True)
    return blob


@pytest.mark.parametrize("moment", ["in the grace", "store is away", "claim is gone"])
def test_a_new_reference_saves_a_blob_until_its_bytes_are_deleted(rig, folder, moment):
    blob, runs = released(rig), []

    def refer(*_):
        runs.append(rig.submit(alone("g"), {"file": blob}))

    if moment == "claim is gone":
        paths = Folder.paths
        with patch.object(Folder, "paths", lambda *given: (runs or refer(), paths(*given))[1]):
            collect(rig, GRACE_SECONDS)
    elif moment == "store is away":
        with patch.object(Folder, "paths", side_effect=BlobStoreUnavailable), pytest.raises(BlobStoreUnavailable):
            collect(rig, GRACE_SECONDS)
        refer()
    else:
        collect(rig, GRACE_SECONDS - 1)
        refer()
    collect(rig)

    assert len([*folder.glob("*/claim-*")]) == 1
    assert_lives_until(rig, blob, lambda: runs[0].delete(force=True))


def test_a_deletion_that_was_interrupted_is_finished(rig, folder):
    released(rig)
    collect(rig)
    rig.database.time += GRACE_SECONDS
    assert BlobIndex(rig.database).take()[0]  # by a coordinator that then dies

    collect(rig, 5)

    assert [*folder.iterdir()] == []


@pytest.mark.parametrize("first", [0, 1])
def test_a_blob_that_two_clusters_refer_to_goes_with_the_last(rig, redis_server, first):
    other = Rig(redis_server.url)
    with closing(other.database):
        blob, rigs = rig.client.put(b"bytes"), [rig, other]
        runs = [each.submit(alone("g"), {"file": blob}) for each in rigs]
        collect(other)

        runs.pop(first).delete(force=True)
        collect(rigs.pop(first), 2 * KEEP_SECONDS)

        assert_lives_until(rigs[0], blob, lambda: runs[0].delete(force=True))


@pytest.mark.parametrize("loss", ["emptied", "failed over"])
def test_a_redis_that_has_forgotten_a_blob_never_deletes_it(own_rig, loss):
    rig = own_rig
    roll_back = snapshot(rig)
    blob = rig.client.put(b"bytes")
    rig.submit(alone("g"), {"file": blob})
    rig.redis.flushall() if loss == "emptied" else roll_back()

    run = rig.submit(alone("again"), {"file": blob})
    collect(rig)
    run.delete(force=True)
    collect(rig, 2 * KEEP_SECONDS)

    assert exists(rig, blob)


def test_very_many_blobs_are_released_in_batches_and_a_made_up_id_stores_nothing(rig, folder):
    index = BlobIndex(rig.database)
    rig.submit(alone("many"), {"ids": [f"blob_{number:032x}" for number in range(1_500)]}).delete(force=True)

    assert index.take()[1] and rig.redis.hlen(rig.key("blobs:holders")) == 500
    collect(rig, GRACE_SECONDS)
    assert rig.redis.keys(rig.key("blobs:*")) == [] and not folder.exists()
