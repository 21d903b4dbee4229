from tests.support.waiting import wait_for

PATH = "schedules/double/a%2Fb"
WHO = {"by": "ana", "reason": "why"}


def test_a_schedule_from_start_to_end(http):
    made = http.put(PATH, json={"every": 1, "input": {"n": 4}, **WHO}).json()
    assert (made["name"], made["if_busy"], made["declared"]) == ("a/b", "skip", False)

    assert wait_for(lambda: http.get(PATH).json()["last_outcome"])["status"] == "done"
    assert len(http.get(f"{PATH}/times", params={"count": 5}).json()["items"]) == 5
    assert http.post(f"{PATH}/pause", json=WHO).json()["next_times"] == []
    triggered = http.post(f"{PATH}/trigger", json=WHO, headers={"Idempotency-Key": "by-hand"})
    assert (triggered.status_code, triggered.json()["id"]) == (201, "by-hand")
    period = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-01T01:00:01+01:00", **WHO}
    assert [http.post(f"{PATH}/backfill", json=period).json()["added"] for _ in range(2)] == [2, 0]
    assert [each["name"] for each in http.get("schedules", params={"graph": "double"}).json()["items"]] == ["a/b"]
    assert not http.post(f"{PATH}/resume", json=WHO).json()["paused"]

    assert http.delete(PATH, params=WHO).status_code == 204
    assert http.get(PATH).json()["code"] == "unknown_schedule"
    entries = http.get("audit", params={"graph": "double", "limit": 6}).json()["items"]
    assert [(each["details"]["schedule"], each["reason"]) for each in entries] == [("a/b", "why")] * 6
    wait_for(lambda: not http.get("runs", params={"graph": "double", "status": "running"}).json()["items"])


def test_bad_options_are_refused(http):
    for body in ({}, {"cron": "nightly"}, {"every": 5, "tz": "Mars"}, {"every": 5, "input": {"_key": 1}}):
        assert http.put(PATH, json=body).json()["code"] == "invalid_input"
    assert http.put("schedules/nothing/s", json={"every": 5}).json()["code"] == "unknown_graph"
