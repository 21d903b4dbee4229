from uuid import uuid4

from tests.api.serving import problem, rest


def test_an_action_is_tried_started_watched_and_stopped(http):
    mark = str(uuid4())
    ours, body = {"label": f"mark={mark}"}, {"graph": "approval", "input": {"title": ""}, "labels": {"mark": mark}}
    for _ in range(3):
        rest(http, http.post("runs", json=body).headers["location"].removeprefix("/v1/"))

    preview = http.post("cancel-all", params=ours, json={"dry_run": True})
    assert (preview.status_code, preview.json()["total"], len(preview.json()["sample"])) == (200, 3, 3)

    slow = http.post("cancel-all", params=ours, json={"rate": "1/h", "by": "ana", "id": mark})
    again = http.post("cancel-all", params=ours, json={"rate": "1/h"}, headers={"Idempotency-Key": mark})
    assert (again.json()["id"], again.json()["by"]) == (mark, "ana")
    path = f"bulk-actions/{slow.json()['id']}"
    assert (slow.status_code, http.get(path, params={"wait": 0.05}).json()["status"]) == (202, "running")
    assert http.post(f"{path}/stop").json()["status"] == "stopped"

    started = http.post("delete-all", params=ours, json={"force": True}).json()
    ended = http.get(f"bulk-actions/{started['id']}", params={"wait": 20}).json()
    assert (ended["status"], ended["acted"], http.get("count", params=ours).json()["count"]) == ("done", 3, 0)
    assert [each["by"] for each in http.get("bulk-actions").json()["items"][:2]] == [None, "ana"]


def test_a_missing_or_misplaced_filter_is_refused(http):
    assert problem(http.post("delete-all", json={})) == (422, "invalid_input")
    assert problem(http.post("delete-all", json={"graph": "double"})) == (422, "invalid_input", "graph")
    assert problem(http.post("retry-all?grph=double", json={"everything": True})) == (422, "invalid_input", "grph")
    assert problem(http.get("bulk-actions/none")) == (404, "unknown_bulk_action")


def test_mistakes_with_times_are_named(http):
    assert "write + as %2B" in http.get("count?since=2026-03-01T09:00+01:00").json()["detail"]
    assert "since is later than until" in http.post("cancel-all?since=1h&until=2h", json={}).json()["detail"]
