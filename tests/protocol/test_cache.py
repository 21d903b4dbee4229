"""The cache of nodes' outputs, call by call."""

import base64
from itertools import count

import pytest

from tests.protocol.rig import LEASE, parallel
from wavegraph import START, Cache, Graph, Limit
from wavegraph.model.facts import Failed
from wavegraph.model.rows import Failure
from wavegraph.settings import bounds
from wavegraph.store.blobs import BlobIndex
from wavegraph.store.cache import CacheStore, LeasedEntry
from wavegraph.web.metrics import exposition

KEY = base64.urlsafe_b64encode(bytes(32)).decode()
BLOB = "blob_" + "a" * 32


def counting(name="g", ttl=100, **options):
    calls = count(1)

    def compute(state):
        return {"call": next(calls), "copy": state.get("text")}

    return parallel("n", graph=name, fn=compute, cache=Cache(["text"], ttl=ttl), **options)


def call(rig, graph, text="a", **options):
    rig.database.time += 1
    return rig.finish(rig.submit(graph, {"text": text}, **options))["call"]


def permitted(rig):
    return rig.steps.sweep(LEASE, lost_after=1e9).permitted


def write(rig, claimed, text='{"output":{"call":"99"}}'):
    LeasedEntry(rig.database, claimed.lease, claimed.claim.task.cache, claimed.leases.batcher).write(text)


def keys(rig, pattern):
    return rig.redis.keys(rig.key(pattern))


def entries(rig):
    return CacheStore(rig.database).size().entries


@pytest.fixture
def bound(monkeypatch):
    def set_to(most):
        monkeypatch.setenv("WAVEGRAPH_MAX_CACHE_BYTES", str(most))
        bounds.cache_clear()

    yield set_to
    bounds.cache_clear()


def test_misses_wait_with_no_lease_or_timeout_and_all_go_on_together(rig):
    graph = counting(timeout=5 * LEASE)
    (_, first), *others = [rig.start(graph, {"text": "a"}) for _ in range(4)]
    computing = rig.claim(first)
    assert not any(rig.claim(send) for _, send in others)
    assert rig.wait(3 * LEASE, renewing=[computing]) == []
    assert not rig.events(others[0][0], "node_start")
    assert "cache" in [finding.kind for finding in others[0][0].explain().findings]

    write(rig, computing)

    sends = permitted(rig)
    assert [rig.finish(run, send)["call"] for (run, _), send in zip(others, sends, strict=True)] == [99] * 3
    metrics = exposition(rig.client._cluster).decode()
    assert [line[-3:] for line in metrics.splitlines() if line.startswith("wavegraph_cache_") and "{" in line] == [
        "3.0",
        "1.0",
    ]


@pytest.mark.parametrize("end", ["dies", "fails", "is cancelled"])
def test_one_waiter_takes_over_and_the_first_can_store_nothing(rig, end):
    graph = counting()
    (run, first), *others = [rig.start(graph, {"text": "a"}) for _ in range(3)]
    computing = rig.claim(first)
    assert not any(rig.claim(send) for _, send in others)

    if end == "dies":
        computing.renew("dead")
    elif end == "fails":
        computing.report(Failed(failure=Failure("no")))
    else:
        run.cancel()
        rig.advance(run)

    [send] = permitted(rig)
    write(rig, computing)
    assert entries(rig) == 0
    assert rig.finish(others[0][0], send)["call"] == 1
    assert rig.finish(others[1][0], *permitted(rig))["call"] == 1
    assert not keys(rig, "limit:*") and not keys(rig, "*:hits")


def test_only_a_miss_needs_a_permit_and_it_holds_up_no_hit_while_it_waits_for_one(rig):
    graph = counting(limit=Limit("api", rate="1/h"), ttl=10_000)
    (_, first), (run, second) = [rig.start(graph, {"text": "a"}) for _ in range(2)]
    computing = rig.claim(first)
    assert not rig.claim(second)
    other, missing = rig.start(graph, {"text": "b"})
    assert not rig.claim(missing)

    write(rig, computing)

    assert rig.finish(run, *permitted(rig))["call"] == 99
    assert [finding.kind for finding in other.explain().findings if finding.kind in ("limit", "cache")] == ["limit"]
    rig.database.time += 3_600
    assert rig.finish(other, *permitted(rig))["call"] == 1


def test_a_clear_keeps_out_what_is_being_computed_and_not_a_hit_that_was_claimed(rig):
    graph = counting()
    call(rig, graph, "stored")
    hit, computing = (rig.claim(rig.start(graph, {"text": text})[1]) for text in ("stored", "new"))
    rig.database.time += 1

    assert rig.client.clear_cache("g", "n", by="ana") == 1

    write(rig, computing)
    assert entries(rig) == 0
    assert "stored" in LeasedEntry(rig.database, hit.lease, hit.claim.task.cache, hit.leases.batcher).read()
    assert [(entry.by, entry.details) for entry in rig.client.audit("clear_cache")] == [("ana", {"node": "n"})]


@pytest.mark.parametrize(("is_cleared", "stored"), [(False, 1), (True, 0)])
def test_a_journal_from_before_a_clear_is_not_cached_after_it(rig, is_cleared, stored):
    run, send = rig.start(counting(), {"text": "a"})
    first = rig.claim(send)
    first.journal("lookup")
    first.renew("dead")
    rig.database.time += 1
    if is_cleared:
        rig.client.clear_cache("g")
    rig.database.time += 1

    rig.finish(run)

    assert entries(rig) == stored


def test_a_refresh_does_not_take_what_was_begun_before_it(rig):
    graph = counting()
    computing = rig.claim(rig.start(graph, {"text": "a"})[1])
    rig.database.time += 1
    run, send = rig.start(graph, {"text": "a"}, refresh=["n"])
    assert not rig.claim(send)

    write(rig, computing)

    assert rig.finish(run, *permitted(rig))["call"] == call(rig, graph) == 1


def test_entries_expire_in_turn_with_no_run_and_leave_no_key(rig):
    call(rig, counting("long", ttl=20)), call(rig, counting("short", ttl=5))

    assert [(rig.wait(seconds), entries(rig))[1] for seconds in (3, 4, 15)] == [2, 1, 0]
    assert not keys(rig, "cache*") and not keys(rig, "outbox")


def test_the_least_recently_used_entry_makes_room_and_one_that_cannot_fit_evicts_none(rig, bound):
    bound(2_500)
    graph = counting()

    assert [call(rig, graph, text) for text in ("a", "b", "a", "c", "a", "x" * 2_000, "c", "b")] == [
        1,
        2,
        1,
        3,
        1,
        4,
        3,
        5,
    ]
    assert 2_000 < CacheStore(rig.database).size().bytes <= 2_500


@pytest.mark.parametrize("end", ["evicted", "cleared"])
def test_more_entries_than_one_script_drops_can_go_at_once(rig, bound, end):
    bound(450_000)
    wide = Graph("wide").map("m", lambda item: item, over="items", key="out", cache=Cache([])).edge(START, "m")
    rig.finish(rig.submit(wide, {"items": list(range(420))}))

    if end == "cleared":
        assert (rig.client.clear_cache("wide"), entries(rig)) == (420, 0)
    else:
        assert [call(rig, graph, "x" * 400_000) for graph in [counting()] * 2] == [1, 1]
        assert 40 < entries(rig) < 50


def test_a_full_redis_costs_the_entry_and_can_be_cleared(own_rig):
    rig, graph = own_rig, counting()
    call(rig, graph)
    computing = rig.claim(rig.start(graph, {"text": "b"})[1])
    rig.redis.config_set("maxmemory", 1)

    write(rig, computing)

    assert rig.client.clear_cache("g") == 1
    rig.redis.config_set("maxmemory", 0)
    assert computing.succeed()


def test_a_lost_reply_stores_and_counts_an_entry_once(rig):
    graph = counting()
    call(rig, graph)
    size = CacheStore(rig.database).size().bytes
    rig.lose_replies()

    assert [call(rig, graph, "b"), call(rig, graph, "b")] == [2, 2]
    assert CacheStore(rig.database).size() == (2, 2 * size)


@pytest.mark.parametrize("end", ["expires", "is cleared", "is evicted"])
def test_an_entry_holds_its_blobs_and_so_does_a_run_from_the_moment_of_its_hit(rig, bound, end):
    bound(1_500)
    graph, index = parallel("n", fn=lambda state: {"call": BLOB}, cache=Cache([], ttl=5)), BlobIndex(rig.database)
    first = rig.submit(graph)
    rig.finish(first)
    first.delete()
    index.take()
    assert index.is_held(BLOB)
    run, send = rig.start(graph)
    hit = rig.claim(send)

    if end == "expires":
        rig.wait(6, renewing=[hit])
    elif end == "is cleared":
        rig.client.clear_cache("g")
    else:
        call(rig, counting("other"))

    index.take()
    assert index.is_held(BLOB)
    run.delete(force=True)
    index.take()
    assert not index.is_held(BLOB)


def test_with_encryption_an_entry_is_unreadable_and_its_name_confirms_no_guess(rig, monkeypatch):
    graph = counting()
    call(rig, graph, "marker")
    [plain] = keys(rig, "cache:entry:*")
    rig.client.clear_cache("g")
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", KEY)

    assert [call(rig, graph, "marker") for _ in range(2)] == [2, 2]

    [name] = keys(rig, "cache:entry:*")
    assert name != plain and "marker" not in str(rig.redis.hgetall(name))
    rig.redis.hset(name, "text", '{"output":{"call":"7"}}')
    assert "has been altered" in rig.finish(rig.submit(graph, {"text": "marker"}))["errors"]["n"]


def test_an_encrypted_run_caches_nothing_plain_while_encryption_is_switched_off(rig, monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", KEY)
    run = rig.submit(counting(), {"text": "marker"})
    monkeypatch.setenv("WAVEGRAPH_ENCRYPTION_KEYS", f"none,{KEY}")

    rig.finish(run)

    [name] = keys(rig, "cache:entry:*")
    assert "marker" not in str(rig.redis.hgetall(name))
