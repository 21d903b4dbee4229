"""Runs go to the archive, come back and are deleted, with a crash or a race at each step."""

from datetime import timedelta

import pytest

from tests.archive.rig import AFTER, RETENTION, charge, on_both, order
from tests.protocol.test_bulk import carry_out
from tests.protocol.test_children import Family, only
from tests.protocol.test_series import chat
from wavegraph import GraphError, RunConflict, UnknownRun
from wavegraph.store.archived import CLAIM_SECONDS, GRACE_SECONDS
from wavegraph.store.blobs import BlobIndex

FAILS = {"error": "value", "note": "x"}
MENDED = {"_mended": True}
TABLES = ("runs", "contents", "labels", "blobs", "carried", "counts")


def shows_once(rig, *statuses):
    """Each way of listing and counting gives runs of these statuses, newest first."""
    assert [run.status for run in rig.client.runs()] == list(statuses)
    assert rig.client.count() == rig.client.count(labels={"a": "b"}) == len(statuses)
    assert sum(sum(each.counts.values()) for each in rig.client.overview()) == len(statuses)
    assert sum(group.count for group in rig.client.failures()) == statuses.count("failed")
    return True


def is_clean(rig):
    rows = [rig.query(f"SELECT count(*) FROM wavegraph_{table}")[0][0] for table in TABLES]
    return not any(rows) and not {"ids", "archive:unsettled"} & rig.database.contents().keys()


@pytest.fixture
def run(rig):
    return rig.end(order(), FAILS, run_id="order-1", labels={"a": "b"})


def test_a_run_stays_in_redis_until_its_time(rig, run):
    rig.archive(AFTER - 1)
    assert rig.in_archive() == []
    rig.archive(2)
    assert (rig.in_redis(), rig.in_archive()) == ([], ["order-1"])


@pytest.mark.parametrize("script", ["archive_claim", "archive_settle"])
def test_a_crash_while_archiving_loses_and_doubles_nothing(rig, run, script):
    rig.crash_before(script, rig.archive)
    assert rig.in_redis() == ["order-1"]
    assert shows_once(rig, "failed")

    rig.archive(CLAIM_SECONDS + 1)

    assert (rig.in_redis(), rig.in_archive()) == ([], ["order-1"])
    assert shows_once(rig, "failed")


def test_a_run_that_is_archived_while_it_is_being_counted_counts_once(rig, run):
    def around(name, arguments, script):
        reply = script()
        del rig.database.around
        rig.archive()
        return reply

    rig.database.around = around

    assert rig.client.count() == 1
    assert rig.in_archive() == ["order-1"]


def test_every_script_may_run_twice(rig, run):
    def twice(name, arguments, script):
        """A claim whose reply is lost is like that of a coordinator which has crashed."""
        reply = script()
        return reply if name == "archive_claim" else script()

    events, rig.database.around = list(run.events()), twice
    rig.archive()
    rig.archived.restore(run._uid)
    assert (rig.in_redis(), list(run.events())) == (["order-1"], events)
    rig.archive()
    assert rig.in_redis() == []
    run.delete()
    assert is_clean(rig)
    assert len(rig.client.audit("delete")) == 1


def test_a_retry_that_comes_before_the_run_has_left_keeps_it_in_redis(rig, run):
    rig.before("archive_settle", lambda: run.retry(private=MENDED))
    rig.archive()
    assert shows_once(rig, "running")

    rig.finish(run)
    assert run.status() == "done"
    rig.archive(1)
    assert rig.in_archive() == []
    rig.archive()
    assert rig.in_redis() == []
    assert shows_once(rig, "done")


@pytest.mark.parametrize("script", ["archive_read", "archive_settle"])
def test_a_delete_that_comes_before_the_run_has_left_deletes_the_copy_too(rig, run, script):
    rig.before(script, run.delete)
    rig.archive()
    assert shows_once(rig)
    with pytest.raises(UnknownRun):
        run.status()
    rig.archive(1)
    assert is_clean(rig)


@pytest.mark.parametrize("script", ["request", "delete"])
def test_a_request_finds_a_run_that_has_just_left(rig, run, script):
    rig.before(script, rig.archive)
    (run.retry if script == "request" else run.delete)()
    assert shows_once(rig, *["running"] * (script == "request"))


@pytest.mark.parametrize("script", ["archive_read", "archive_settle"])
def test_a_coordinator_that_has_stalled_past_its_claim_does_no_harm(rig, run, script):
    def meanwhile():
        rig.archive(CLAIM_SECONDS + 1)
        rig.archived.restore(run._uid)
        rig.query("DELETE FROM wavegraph_runs")  # as whoever takes the run's claim next may

    rig.before(script, meanwhile)
    rig.archive()

    assert (rig.in_redis(), rig.in_archive()) == (["order-1"], [])


@on_both
def test_a_retry_brings_a_run_back_although_its_version_is_retired(rig, run):
    version, events = run.describe().version, list(run.events())
    rig.archive()
    rig.publish(order().node("ship", lambda state: {"shipped": True}).edge("charge", "ship"))
    rig.database.time += 100
    rig.retention.collect(1, keeps_runs=True)
    assert not rig.redis.hexists(rig.key("topologies"), version)

    run.retry(private=MENDED)

    assert rig.redis.hexists(rig.key("topologies"), version)
    assert shows_once(rig, "running")
    assert rig.finish(run)["shipped"]
    assert list(run.events())[: len(events)] == events
    rig.archive(GRACE_SECONDS + 1)
    assert rig.in_archive() == []
    rig.archive()
    assert rig.in_archive() == ["order-1"]
    assert shows_once(rig, "done")


def test_a_fork_starts_from_a_version_that_only_the_archive_has(rig, run):
    version = run.describe().version
    rig.archive()
    rig.empty_redis()
    current = rig.publish(order().node("ship", lambda state: {"shipped": True}).edge("charge", "ship"))

    fork = run.fork(1, {"error": None})

    assert rig.redis.hexists(rig.key("topologies"), version)
    assert rig.finish(fork)["shipped"]
    assert rig.client.describe("order").versions == [current]


@pytest.mark.parametrize("script", ["archive_restore", "archive_stage"])
def test_a_crash_while_restoring_leaves_the_run_archived(rig, run, script):
    rig.archive()
    events = list(run.events())
    rig.crash_before(script, run.retry)
    assert shows_once(rig, "failed")

    run.retry(private=MENDED)

    rig.finish(run)
    assert run.status() == "done"
    assert [event.seq for event in run.events()][: len(events) + 1] == list(range(1, len(events) + 2))


def test_a_delete_is_not_misled_by_what_an_unfinished_restore_has_left(rig, run):
    rig.archive()
    rig.crash_before("archive_restore", run.retry)

    run.delete()

    assert shows_once(rig)
    assert is_clean(rig)
    assert not rig.redis.keys(rig.key("run:*"))


@on_both
def test_a_delete_removes_the_row_and_frees_the_id(rig, run):
    rig.archive()
    run.delete(by="ana")
    assert is_clean(rig)
    assert [(each.run_id, each.by) for each in rig.client.audit("delete")] == [("order-1", "ana")]
    assert rig.client.submit("order", {"note": "other"}, run_id="order-1").status() == "running"


def test_a_delete_that_its_caller_did_not_finish_is_finished_by_a_coordinator(rig, run):
    rig.archive()

    def crash_after(name, arguments, script):
        reply = script()
        if name == "archive_forget":
            raise InterruptedError
        return reply

    rig.database.around = crash_after
    with pytest.raises(InterruptedError):
        run.delete()
    del rig.database.around

    assert rig.in_archive() == ["order-1"]
    assert shows_once(rig)
    rig.archive(CLAIM_SECONDS + 1)
    assert is_clean(rig)


@on_both
def test_runs_expire_by_their_graphs_retention_which_outlasts_redis(rig, run):
    rig.end(order("brief", archive_retention=3600), run_id="brief")
    kept = rig.end(order("kept"), run_id="kept")
    rig.archive()
    assert rig.publish(order("kept", archive_retention=timedelta(days=365))) == kept.describe().version
    rig.archive(3600)
    assert rig.in_archive() == ["kept", "order-1"]
    assert rig.client.submit("brief", {"note": "other"}, run_id="brief").status() == "running"

    rig.empty_redis()
    rig.archive(RETENTION)
    assert rig.in_archive() == ["kept"]
    rig.archive(365 * 86_400)
    assert is_clean(rig)


@on_both
def test_a_deploy_without_the_retention_shortens_it_only_for_later_runs(rig):
    rig.end(order(), run_id="before")
    rig.archive()
    rig.end(order(archive_retention=10 * RETENTION), run_id="during")
    rig.archive()
    rig.archive(2 * RETENTION)

    rig.publish(order())
    rig.archive()
    assert rig.in_archive() == ["before", "during"]
    rig.database.time += 1
    rig.end(order(), run_id="after")
    rig.archive()
    rig.archive(RETENTION)
    assert rig.in_archive() == ["before", "during"]
    rig.archive(7 * RETENTION)
    assert rig.in_archive() == []


@pytest.mark.parametrize(("then", "left"), [(None, ["a"]), (3600, [])])
def test_the_default_may_lengthen_a_retention_and_only_a_declared_one_shortens_it(rig, then, left):
    rig.end(order(archive_retention=RETENTION / 2), run_id="a")
    rig.archive()
    rig.publish(order(archive_retention=then))
    rig.archive(RETENTION * 0.75 if then is None else then)
    assert rig.in_archive() == left


@on_both
def test_labels_that_read_the_same_in_sql_hold_up_no_run(rig):
    run = rig.end(order(), labels={"\0": "a", "␀": "b"})
    rig.archive()
    assert (rig.in_redis(), rig.client.count(labels={"␀": "b"}), run.status()) == ([], 1, "done")


def test_a_wrong_retention_is_refused():
    with pytest.raises(GraphError, match="archive_retention must be a positive number"):
        order(archive_retention="7y").run({})


def test_runs_that_wait_for_the_archive_outlast_the_retention_of_redis(rig, run):
    rig.database.time += RETENTION
    rig.retention.collect(1, keeps_runs=True)
    assert rig.in_redis() == ["order-1"]


def test_a_run_that_a_backup_of_redis_brings_back_shows_once(rig):
    run = rig.submit(order(), labels={"a": "b"})
    backup = {key: rig.redis.execute_command("DUMP", key, NEVER_DECODE=True) for key in rig.redis.keys(rig.key("*"))}
    rig.finish(run)
    rig.end(order(), run_id="later", labels={"a": "b"})
    rig.archive()

    rig.empty_redis()
    for key, dump in backup.items():
        rig.redis.restore(key, 0, dump)
    rig.archive(1)
    rig.archive(1)

    assert shows_once(rig, "done", "running")
    rig.client.submit("order", labels={"a": "b"})
    assert shows_once(rig, "running", "done", "running")


def test_a_damaged_run_stays_and_holds_up_no_other(rig, run):
    damaged = [rig.end(order(), run_id=f"damaged-{number}") for number in range(2)]
    rig.redis.hdel(rig.key("run", damaged[0]._uid), "created")
    rig.redis.set(rig.key("run", damaged[1]._uid, "events"), "not a list")
    rig.archive()
    assert (rig.in_redis(), rig.in_archive()) == (["damaged-0", "damaged-1"], ["order-1"])


def test_a_quarantined_run_is_retried_from_the_archive(rig):
    run, send = rig.start(only("g", charge))
    rig.perform(send)
    rig.database.script("record_error", uid=run._uid, operation="1", reason="a bug", most_errors=1)
    rig.archive()
    assert rig.in_redis() == []
    assert [group.message for group in rig.client.failures()] == ["a bug"]

    run.retry()

    rig.work()
    assert run.status() == "done"


@on_both
def test_bulk_actions_reach_both_places(rig):
    runs = [rig.end(order(), FAILS) for _ in range(3)]
    rig.archive()
    runs.append(rig.end(order(), FAILS))

    assert carry_out(rig, rig.client.retry_all("order")).acted == 4
    assert [run.status() for run in runs] == ["running"] * 4

    rig.work()
    rig.archive()
    rig.end(order())
    assert carry_out(rig, rig.client.delete_all("order")).acted == 5
    assert is_clean(rig)


def failed_family(rig):
    family = Family(rig)
    family.error = ValueError("it fails")
    rig.work()
    assert (family.parent.status(), family.child.status()) == ("failed", "failed")
    return family


def test_a_failed_child_follows_its_parent_there_and_back(rig):
    family = failed_family(rig)
    rig.archive()
    assert rig.in_redis() == ["child"]
    rig.archive()
    assert rig.in_redis() == []
    assert "is left to its parent" in carry_out(rig, rig.client.retry_all("child")).problems[0]

    family.error = None
    family.parent.retry()
    rig.work()

    assert (family.parent.status(), family.child.status(), family.starts) == ("done", "done", 2)


def test_an_archived_parent_still_gets_the_result_of_a_child_that_someone_has_retried(rig):
    family = failed_family(rig)
    rig.archive()
    family.error = None
    family.child.retry()
    rig.work()
    rig.archive()
    assert rig.in_redis() == []

    family.parent.retry()
    rig.work()

    assert (family.parent.status(), family.starts) == ("done", 2)


def test_a_called_child_is_kept_for_as_long_as_its_parent(rig):
    failed_family(rig)
    rig.publish(order("parent", archive_retention=2 * RETENTION))
    rig.archive()
    rig.archive()
    rig.archive(RETENTION)
    assert rig.in_archive() == ["child", "parent"]
    rig.archive(RETENTION)
    rig.archive()
    assert is_clean(rig)


def test_a_cancelled_parent_stays_until_its_child_has_been_cancelled(rig):
    family = Family(rig)
    rig.deliver()
    family.parent.cancel()
    rig.advance(family.parent)
    rig.archive()
    assert rig.in_archive() == []

    rig.deliver()
    rig.work()

    assert family.child.status() == "cancelled"


@on_both
def test_a_series_goes_on_after_its_runs_have_left_and_takes_them_along_when_deleted(rig):
    def say(text, run_id):
        run = rig.submit(chat(), {"messages": [text]}, series="ana", run_id=run_id)
        rig.work()
        return run

    first = rig.end(chat(), {"messages": ["a" * 5000]}, series="ana", run_id="first")
    rig.archive()
    assert rig.in_archive() == [], "the series has yet to take its state"
    failed = say("fail", "second")
    rig.archive()
    assert rig.in_redis() == []
    say("fail", "third")
    rig.archive()
    with pytest.raises(RunConflict, match="not the latest"):
        failed.retry()

    rig.client.get("third").retry(private=MENDED)
    rig.work()
    assert say("b", "fourth").result(0)["messages"] == [*first.result(0)["messages"], "fail", "re: fail", "b", "re: b"]

    rig.archive()
    rig.client.series("ana").delete()
    assert is_clean(rig)
    assert not [key for key in rig.database.contents() if key.startswith(("series", "carried"))]


def test_an_expired_series_still_hides_its_archived_runs_from_a_later_one(rig):
    rig.submit(chat(), {"messages": ["a"]}, series="ana")
    rig.work()
    rig.archive()
    index = rig.client._cluster.series
    [run] = index.after("ana")

    index.expire(1)
    assert index.head("ana").expired == run.number
    rig.empty_redis()
    rig.archive()
    assert index.head("ana").expired == run.number


@on_both
def test_blobs_are_held_until_the_last_archived_run_has_gone_even_if_redis_is_emptied(rig):
    blobs, blob_id = BlobIndex(rig.database), "blob_" + "b" * 32
    blobs.register(blob_id, "claim1")
    one, other = (rig.end(order(), {"file": blob_id}) for _ in range(2))

    def collected():
        """The claims that the collector deletes."""
        taken = []
        for _ in range(3):
            rig.database.time += 11
            for blob in blobs.take()[0]:
                blobs.settle(blob)
                taken += [] if blob.is_held else [blob.claim]
        return taken

    rig.archive()
    assert blobs.is_held(blob_id)
    assert collected() == []
    rig.empty_redis()
    one.delete()
    assert collected() == []
    rig.archive()
    assert collected() == []
    other.delete()
    assert collected() == ["claim1"]
    assert is_clean(rig)
