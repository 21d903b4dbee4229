from tests.support.waiting import wait_for


def test_a_schedule_from_start_to_end(wavegraph, client):
    options = ["--cron", "0 2 29 2 *", "--tz", "Asia/Tokyo", "--input", '{"n": 4}', "--if-busy", "queue"]
    assert "02:00:00 JST" in wavegraph("schedule", "leap", "--graph", "double", *options).out

    assert wavegraph("schedule", "leap", "--pause", "--json").json["paused"]
    assert wavegraph("trigger", "leap", "--wait").json["_status"] == "done"
    assert wavegraph("backfill", "leap", "2020-02-29T02:00", "2024-02-29T01:59", "--json").json == {"added": 1}
    wait_for(lambda: client.schedule("leap").summary().last_outcome.run_id == "double:leap:2020-02-28T17:00:00Z")
    assert wavegraph("backfill", "leap", "2016-02-29", "2016-02-29", "--json").json == {"added": 1}
    assert "0 2 29 2 * Asia/Tokyo  paused" in (listed := wavegraph("schedules").out) and "done at" in listed
    assert wavegraph("schedule", "leap", "--resume", "--json").json["if_busy"] == "queue"

    for arguments, problem in [
        (["schedule", "leap", "--tz", "UTC"], "give --cron or --every"),
        (["schedule", "leap", "--every", 5], "give its graph"),
        (["schedule", "leap", "--pause", "--delete"], "only one of"),
        (["schedule", "lepa"], "'leap'"),
        (["backfill", "leap", "yesterday", "2024-01-01"], "is no time"),
        (["backfill", "leap", "2025-01-01", "2024-01-01"], "is after its end"),
    ]:
        assert (done := wavegraph(*arguments)).code == 2 and problem in done.err

    assert wavegraph("schedule", "leap", "--delete", "--by", "ana", "--reason", "why").code == 0
    deleted, *earlier = client.audit(graph="double", limit=6)
    assert (deleted.action, deleted.by, deleted.reason) == ("delete_schedule", "ana", "why")
    assert all(entry.details["schedule"] == "leap" and entry.by for entry in earlier)
    assert wavegraph("schedules", "--graph", "double", "--json").json["schedules"] == []
