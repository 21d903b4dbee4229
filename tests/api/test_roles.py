"""Named tokens, their roles and graphs, and the name that a proxy gives."""

import inspect
import json
from functools import partial

import pytest
from fastapi import APIRouter

from tests.api.serving import app_on, bearer, problem, served_on, settle
from tests.manual.pages import samples
from tests.support.processes import ROOT
from wavegraph import START, ConfigurationError, Graph
from wavegraph.web.roles import ROLES

ours = Graph("ours").edge(START, "ask", "spawn").ask("ask", "Well?", key="ok")
ours.node("spawn", lambda state, ctx: ctx.spawn("payroll", {}, run_id="payroll-child") and None)
payroll = Graph("payroll").ask("ask", "A raise?", key="ok").edge(START, "ask")
quick = Graph("quick").node("a", lambda state: {"n": 1}).edge(START, "a")

TOKENS = {
    **{role: {"token": role, "roles": {role: ["ours"]}} for role in ROLES},
    "team": {"token": "team", "roles": {role: ["ours", "unpublished"] for role in ROLES}},
}
OTHER_THAN_OPERATE = {
    "/v1/runs": "submit",
    "/v1/runs/{id}/questions/{question}/answer": "answer",
    "/v1/runs/{id}/signals": "signal",
}
"""The role that a write needs. Those that are left out here, and in `TESTED_APART`, need `operate`."""
TESTED_APART = ("/v1/signals", "/v1/session", "/page/plan", "stream", "/v1/blobs")


@pytest.fixture
def http(rig):
    for graph in (payroll, ours):
        settle(rig, rig.submit(graph, run_id=f"{graph.name}-1", series=graph.name))
        rig.client.schedule(graph.name, graph.name, every=86_400)
        rig.client.pause(graph.name), rig.client.resume(graph.name)
    return app_on(rig, token="all", tokens=TOKENS)


def routes_of(app):
    return [
        (method, prefix + route.path, route.endpoint)
        for prefix, router in app.included
        for route in router.routes
        for method in route.methods
    ]


def about(graph, path):
    """The path, for that graph and its run."""
    names = {"id": f"{graph}-1", "graph": graph, "name": graph, "question": "q", "blob": "blob_" + "0" * 32}
    return "http://localhost" + path.replace(":path", "").format_map(names)


def test_every_route_declares_what_it_requires(http):
    routes, documented = routes_of(http.app), http.app.openapi()["paths"]

    assert [(method, path) for method, path, endpoint in routes if not hasattr(endpoint, "rule")] == []
    assert {path for _, path, _ in routes} >= {*documented}


def test_a_route_that_declares_nothing_is_closed_to_limited_tokens(http):
    router = APIRouter()
    router.add_api_route("/v1/new", lambda: None, methods=["GET", "POST"])
    http.app.include_router(router)

    for method in ("GET", "POST"):
        statuses = [http.request(method, "new", headers=bearer(token)).status_code for token in ("no", "team", "all")]
        assert statuses == [401, 403, 200]


def test_each_write_takes_its_own_role(http):
    writes = [(method, path) for method, path, _ in routes_of(http.app) if method not in ("GET", "HEAD")]
    for method, path in writes:
        if not any(part in path for part in TESTED_APART):
            address = about("ours", path) + "?no_such_parameter"  # so that a request that is allowed changes nothing
            send = partial(http.request, method, address, json={"graph": "ours"})
            allowed = [role for role in ROLES if send(headers=bearer(role)).status_code != 403]
            assert allowed == [OTHER_THAN_OPERATE.get(path, "operate")], path


def test_answer_and_operate_include_read(http):
    readers = [role for role in ROLES if http.get("runs/ours-1", headers=bearer(role)).is_success]

    assert readers == ["read", "answer", "operate"]


def test_no_route_shows_or_touches_another_graph(rig, http):
    """Every route is tried, so a new one is covered as soon as it exists."""
    before = rig.database.contents()
    for method, path, endpoint in routes_of(http.app):
        if "{" in path and "{name:path}" not in path:
            response = http.request(method, about("payroll", path), json={"graph": "payroll"}, headers=bearer("team"))
            assert response.status_code in (403, 404), path
        if method == "GET" and endpoint.__name__ not in ("stream_events", "follow_series"):
            response = http.get(about("ours", path), headers=bearer("team"))
            assert response.status_code < 500, path
            # A run's own record names the child that it has spawned.
            assert "payroll" not in response.text.replace("payroll-child", ""), path
        if method == "GET" and path.startswith("/page/") and "run" in inspect.signature(endpoint).parameters:
            assert http.get(about("payroll", path) + "?run=payroll-1", headers=bearer("team")).status_code == 404, path
    assert problem(http.post("runs", json={"graph": "payroll"}, headers=bearer("team"))) == (403, "forbidden")
    assert problem(http.post("signals", json={"name": "a", "match": 1}, headers=bearer("team"))) == (403, "forbidden")
    assert rig.database.contents() == before


def test_lists_and_metrics_have_a_tokens_own_graphs(rig, http):
    def listed(path, field):
        return [
            [each[field] for each in http.get(path, headers=bearer(token)).json()["items"]] for token in ("read", "all")
        ]

    assert listed("graphs", "name") == [["ours"], ["ours", "payroll"]]
    assert listed("audit?action=pause", "graph") == [["ours"], ["ours", "payroll"]]
    rig.client.pause("ours"), rig.client.pause("payroll")
    assert listed("paused", "graph") == [["ours"], ["ours", "payroll"]]
    assert listed("schedules?limit=1", "name") == [["ours"], ["payroll"]]
    assert listed("runs", "id") == [["ours-1"], ["payroll-child", "ours-1", "payroll-1"]]
    assert http.get("count", headers=bearer("read")).json() == {"count": 1}
    assert problem(http.get("count?graph=payroll", headers=bearer("read"))) == (403, "forbidden")
    assert listed("runs/ours-1/children", "id") == [[], ["payroll-child"]]
    metrics = http.get("http://localhost/metrics", headers=bearer("read")).text
    assert 'wavegraph_runs{graph="ours"' in metrics and "open_questions" not in metrics


def test_the_inbox_is_paged_and_counted_within_a_tokens_graphs(rig, http):
    for graph in (payroll, ours):
        settle(rig, rig.submit(graph, run_id=f"{graph.name}-2"))

    first = http.get("questions?limit=1", headers=bearer("answer")).json()
    second = http.get(f"questions?limit=1&cursor={first['cursor']}", headers=bearer("answer")).json()

    assert [each["run_id"] for each in first["items"] + second["items"]] == ["ours-1", "ours-2"]
    assert (first["total"], second["total"], second["cursor"]) == (2, 2, None)


def test_a_bulk_action_keeps_to_the_graphs_that_its_token_operates(rig, http):
    http = app_on(rig, tokens=TOKENS | {"ana": {"token": "ana", "roles": {"read": "*", "operate": ["ours"]}}})
    cancel_all = partial(http.post, headers=bearer("ana"))
    rig.client.cancel_all("payroll")

    assert problem(cancel_all("cancel-all?graph=payroll", json={})) == (403, "forbidden")
    assert problem(cancel_all("cancel-all", json={}))[0] == 422  # The token's graphs do not count as a filter.
    action = cancel_all("cancel-all", json={"everything": True}).json()

    assert (action["total"], action["filters"]["graphs"]) == (1, ["ours"])
    assert [each["id"] for each in http.get("bulk-actions", headers=bearer("team")).json()["items"]] == [action["id"]]
    other = rig.client.bulk_actions()[-1].id
    assert problem(http.post(f"bulk-actions/{other}/stop", headers=bearer("ana"))) == (403, "forbidden")


def test_an_error_names_no_other_run_or_graph(http):
    hidden, missing = (http.get(f"runs/payroll-{number}", headers=bearer("team")) for number in (1, 2))
    unpublished = http.post("runs", json={"graph": "unpublished"}, headers=bearer("team"))

    assert problem(hidden) == (404, "unknown_run") and hidden.text == missing.text
    assert problem(unpublished) == (404, "unknown_graph") and "payroll" not in unpublished.text + missing.text


def test_a_repeated_submit_gives_its_result_only_to_a_reader(rig):
    rig.finish(rig.submit(quick, run_id="r"))
    http = app_on(rig, token="all", tokens={"hook": {"token": "hook", "roles": {"submit": "*"}}})

    hook, reader = (
        http.post("runs", json={"graph": "quick", "id": "r"}, headers=bearer(each)) for each in ("hook", "all")
    )

    assert (hook.json()["status"], hook.json()["result"], reader.json()["result"]["n"]) == ("done", None, 1)


@pytest.mark.parametrize(("token", "recorded"), [("team", ("team", True, "ana")), ("all", ("ana", False, None))])
def test_the_name_comes_from_the_token_and_a_stated_one_is_only_that(rig, http, token, recorded):
    run = rig.client.get("ours-1")

    http.post("runs/ours-1/cancel", json={"by": "ana"}, headers=bearer(token))
    http.post("graphs/ours/pause", json={"by": "ana"}, headers=bearer(token))

    rig.advance(run)
    for each in (*rig.events(run, "request"), rig.client.audit()[0]):
        assert (each.by, each.verified, each.stated_by) == recorded
    assert len(rig.events(run, "request")) == 1


def test_the_session_says_who_is_signed_in_and_what_they_may_do(rig, monkeypatch):
    [tokens] = samples(ROOT / "docs/access.md", "json")
    monkeypatch.setenv("WAVEGRAPH_API_TOKENS", tokens)
    http = app_on(rig)

    assert problem(http.get("session")) == (401, "unauthorized")
    http.post("session", json={"token": "a-third"})
    signed_in = http.post("session", json={"token": "another-one"}).json()

    assert signed_in == http.get("session").json()
    assert (signed_in["name"], signed_in["roles"]) == ("ana", {"read": "*", "answer": ["refund"]})
    assert len(http.cookies) == 2


@pytest.mark.parametrize(("proxies", "name"), [("10.0.0.0/8, 127.0.0.1", "Zoë"), ("10.0.0.0/8", "read")])
def test_a_proxy_gives_a_name_and_never_a_role(rig, monkeypatch, proxies, name):
    monkeypatch.setenv("WAVEGRAPH_API_TOKENS", json.dumps(TOKENS))
    monkeypatch.setenv("WAVEGRAPH_API_USER_HEADER", "X-User")
    monkeypatch.setenv("WAVEGRAPH_API_PROXIES", proxies)
    forwarded = {"x-user": "Zoë".encode(), "x-forwarded-for": "10.1.1.1" if name == "read" else "192.0.2.1"}

    with served_on(rig) as http:
        session = http.get("session", headers=forwarded | bearer("read")).json()
        assert (session["name"], session["roles"]) == (name, {"read": ["ours"]})
        assert http.get("session", headers=bearer("read")).json()["name"] == "read"
        assert http.get("session", headers=forwarded).status_code == 401
        twice = http.get("session", headers=[("x-user", "a"), ("x-user", "b"), *bearer("read").items()])
        assert twice.status_code == (200 if name == "read" else 400)


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("TOKENS", "ana=s3cret", "Expecting value"),
        ("TOKENS", "{}", "must name a token"),
        ("TOKENS", '{"ana": {"token": "s3cret"}}', "for 'ana', roles: Field required"),
        ("TOKENS", '{"ana": {"token": "s3cret", "roles": {"admin": "*"}}}', "'read', 'submit'"),
        ("TOKENS", '{"ana": {"token": "s3cret", "roles": {"read": "order"}}}', "or a list of their names"),
        ("TOKENS", '{"ana": {"token": "all", "roles": {"read": "*"}}}', "the same as another"),
        ("USER_HEADER", "X-User", "set both"),
        ("PROXIES", "10.0.0.1", "set both"),
        ("PROXIES", "proxy.example", "not a valid"),
    ],
)
def test_a_bad_setting_is_refused_without_showing_a_token(rig, monkeypatch, name, value, complaint):
    monkeypatch.setenv(f"WAVEGRAPH_API_{name}", value)

    with pytest.raises(ConfigurationError, match=complaint) as raised:
        app_on(rig, token="all")

    assert f"WAVEGRAPH_API_{name}" in str(raised.value) and "s3cret" not in str(raised.value)


def test_a_bulk_action_keeps_to_a_tokens_own_graphs(rig, http):
    def post(path, token, **body):
        return http.post(path, json=body, headers=bearer(token))

    others = post("retry-all", "all", everything=True).json()["id"]
    assert problem(post("cancel-all", "operate")) == (422, "invalid_input")
    assert problem(post("cancel-all?graph=payroll", "operate")) == (403, "forbidden")
    assert problem(post(f"bulk-actions/{others}/stop", "operate")) == (404, "unknown_bulk_action")

    action = post("delete-all", "operate", everything=True, force=True).json()
    rig.deliver()

    assert (action["total"], action["by"], action["verified"]) == (1, "operate", True)
    assert {run.graph for run in rig.client.runs()} == {"payroll"}
    assert [each["id"] for each in http.get("bulk-actions", headers=bearer("read")).json()["items"]] == [action["id"]]
    assert http.get(f"bulk-actions/{action['id']}", headers=bearer("read")).json()["status"] == "done"
