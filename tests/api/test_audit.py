from tests.api.serving import problem, rest, submit


def test_routes_record_a_stated_name_and_a_reason(http, working):
    run, who = submit(http, "approval", title="it"), {"by": "ana", "reason": "asked to"}
    run_id = rest(http, run)["id"]

    for action, body in (("cancel", {}), ("retry", {}), ("signals", {"name": "paid"})):
        assert http.post(f"{run}/{action}", json=body | who).status_code == 202
        rest(http, run)
    [question] = http.get(f"{run}/questions").json()["items"]
    http.post(f"{run}/questions/{question['id']}/answer", json={"value": True} | who)
    fork_id = http.post(f"{run}/fork", json={"wave": 0} | who).json()["id"]

    events = [event for each in (run_id, fork_id) for event in working.client.get(each).events()]
    requests = [event for event in events if event.type == "request"]
    assert [event.action for event in requests] == ["cancel", "retry", "signal", "answer", "fork"]
    assert {(event.by, event.verified, event.reason) for event in requests} == {("ana", False, "asked to")}

    assert problem(http.delete(run, params={"reason": "x" * 1_001})) == (422, "invalid_input", "reason")
    assert http.delete(f"runs/{fork_id}", params=who | {"force": True}).status_code == 204
    [entry] = http.get("audit", params={"run_id": fork_id}).json()["items"]
    assert entry.items() >= (who | {"action": "delete", "verified": False, "graph": "approval"}).items()
