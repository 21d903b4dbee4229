"""Stream tokens: what they show, what they allow, and when they end."""

import logging
import threading
import time

import jwt
import pytest
import time_machine
import uvicorn
from pydantic_ai import Agent
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.agents.scripts import call, graph_of, scripted
from tests.api.serving import SECRET, app_on, bearer, caller, events_in, problem, served_on, settle
from tests.support.waiting import wait_for
from wavegraph import START, ConfigurationError, Graph, InvalidInput, request_human_input
from wavegraph.web import streams

SHOP = "https://shop.example"


def reply(state, ctx):
    ctx.emit("half")
    if ctx.attempt == 1:
        raise ValueError("hidden error")
    ctx.emit({"type": "text", "text": "whole"})
    ctx.emit({"type": "tool_call", "args": "hidden call"})
    ctx.emit({"type": "text", "text": "hidden inner text", "inner": True})
    ctx.emit({"type": ["hidden"]})
    ctx.emit(["hidden list"])
    return {"reply": "hidden output"}


chat = Graph("chat").node("think", lambda state, ctx: ctx.emit("musing")).node("reply", reply, retries=1, backoff=0)
chat.edge(START, "think").edge("think", "reply")

claim = Graph("claim").edge(START, "confirm", "refund")
claim.ask("confirm", "Send it back?", key="returning", schema=bool).ask("refund", "Hidden refund?", key="refunded")


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", SECRET)


@pytest.fixture
def http(rig):
    return app_on(rig, token="staff", origins=[SHOP])


@pytest.fixture
def chatted(rig):
    run = rig.submit(chat, {"card": "hidden input"}, run_id="r")
    assert settle(rig, run)["_status"] == "done"
    return run


@pytest.fixture
def claimed(rig):
    run = rig.submit(claim, run_id="r")
    rig.finish(run)
    return run


def seen(http, token, **query):
    response = http.get("stream", params={"token": token, **query})
    assert response.status_code == 200, response.text
    return list(events_in(response.text.splitlines()))


def data_in(events):
    return [event["data"] for event in events if event["type"] == "node_stream"]


def test_by_default_it_shows_text_what_voids_it_and_the_status(http, chatted):
    start, musing, half, restart, *rest, end = events = seen(http, chatted.stream_token())

    assert (start["type"], end["type"], end["status"]) == ("graph_start", "graph_end", "done")
    assert data_in([musing, half, *rest]) == ["musing", "half", "half", {"type": "text", "text": "whole"}]
    assert (restart["type"], restart["node"], restart["void_from"]) == ("node_start", "reply", half["seq"])
    assert "hidden" not in str(events) and "worker" not in restart


@pytest.mark.parametrize(
    ("data", "more"), [(["tool_call"], ["call"]), (["inner"], ["inner text"]), ("*", ["call", "inner text", "list"])]
)
def test_other_data_is_named_at_minting(http, chatted, data, more):
    shown = str(seen(http, chatted.stream_token(data=data)))

    assert [each for each in ("call", "inner text", "list", "output", "input") if f"hidden {each}" in shown] == more


def test_a_readers_filter_narrows_the_token_and_never_widens_it(http, chatted):
    token = chatted.stream_token(nodes=["think"])

    assert data_in(seen(http, token)) == ["musing"]
    assert [event["type"] for event in seen(http, token, node="reply")] == ["graph_start", "graph_end"]
    assert seen(http, token, type="node_error") == []


def test_a_reader_resumes_after_any_message_and_is_told_when_to_stop(http, chatted):
    token = chatted.stream_token()
    events = seen(http, token)

    for count, event in enumerate(events[:-1], 1):
        assert seen(http, token, after=event["seq"]) == events[count:]
    assert (
        http.get(f"stream?token={token}&after=1", headers={"last-event-id": str(events[-1]["seq"])}).status_code == 204
    )
    assert problem(http.get(f"stream?token={token}&after=x")) == (422, "invalid_input", "after")


def test_a_customer_answers_only_the_named_nodes(rig, http, claimed):
    ids = {question.node: question.id for question in claimed.interrupts()}
    token = claimed.stream_token(answer=["confirm"], user="42")

    def answer(token, node, value=True, **more):
        return http.post(
            "stream/answer", json={"question": ids.get(node, node), "value": value, **more}, headers=bearer(token)
        )

    assert [each["node"] for each in http.get("stream/questions", headers=bearer(token)).json()["items"]] == ["confirm"]
    assert problem(answer(token, "refund")) == problem(answer(claimed.stream_token(), "confirm")) == (403, "forbidden")
    assert problem(answer(token, ids["refund"][:-1])) == (404, "unknown_question")
    assert problem(answer(token, "confirm", "perhaps")) == (422, "invalid_input", "value")
    assert problem(answer(token, "confirm", fingerprint="of another")) == (409, "question_closed")
    assert problem(answer(token, "confirm", run_id=rig.submit(claim).id)) == (404, "unknown_run")
    assert answer(token, "confirm", run_id="r").status_code == 204
    claimed.answer(ids["refund"], False)

    assert rig.finish(claimed)["returning"] is True
    assert [(each.by, each.verified) for each in rig.events(claimed, "request")] == [
        ("end-user:42", True),
        (None, False),
    ]
    events = seen(http, token)
    assert [event["interrupt"]["question"] for event in events if "interrupt" in event] == ["Send it back?"]
    assert "Hidden" not in str(events)


def test_an_agents_question_and_its_approvals_are_granted_apart(rig, http, ledger):
    agent = Agent(scripted("model", [call("ask"), call("refund", cents=5), call("email")], "Done."))
    agent.tool_plain(name="ask")(lambda: request_human_input("Which order?"))
    agent.tool_plain(name="refund", requires_approval=True)(lambda cents: "refunded")
    agent.tool_plain(name="email", requires_approval=True)(lambda: "sent")
    run = rig.submit(graph_of("support", agent), {"ledger": str(ledger)})
    headers = bearer(run.stream_token(answer=["ask"], approve=["email"]))
    refused = []

    while rig.finish(run)["_status"] == "paused":
        for question in run.interrupts():
            if http.post("stream/answer", json={"question": question.id, "value": True}, headers=headers).is_error:
                refused.append(question.metadata["tool"])
                run.answer(question.id, False)

    assert refused == ["refund"]
    assert "".join(each["text"] for each in data_in(seen(http, run.stream_token()))) == "Done."


def test_a_question_about_a_tool_is_not_opened_by_naming_the_tool_alone(rig, http):
    def second_opinion(state):
        request_human_input("Do the staff agree?", metadata={"tool": "refund", "args": {}})

    run = rig.submit(Graph("checked").node("staff", second_opinion).edge(START, "staff"))
    rig.finish(run)
    grants = [{"approve": ["refund"]}, {"answer": ["staff"]}, {"approve": ["refund"], "answer": ["staff"]}]

    listings = [http.get("stream/questions", headers=bearer(run.stream_token(**each))).json() for each in grants]

    assert [each["total"] for each in listings] == [0, 0, 1]


def test_cancelling_is_named_at_minting_and_tells_nothing(rig, http, claimed):
    assert problem(http.post("stream/cancel", headers=bearer(claimed.stream_token()))) == (403, "forbidden")
    headers = bearer(claimed.stream_token(cancel=True))
    assert problem(http.post("stream/cancel", json={"undo": False}, headers=headers))[0] == 422

    response = http.post("stream/cancel", headers=headers)

    assert (response.status_code, response.content) == (202, b"")
    assert rig.finish(claimed)["_status"] == "cancelled"


def test_it_opens_no_other_route_and_no_other_token_opens_these(http, claimed):
    token = claimed.stream_token(data="*", cancel=True)
    paths = http.get("openapi.json", headers=bearer("staff")).json()["paths"]
    routes = {(method, path[4:].replace("{id}", "r")) for path in paths for method in paths[path]}
    own = {route for route in routes if route[1].startswith("stream")}
    public = {route for route in routes if route[1] in ("health", "ready")} | {
        ("post", "session"),
        ("delete", "session"),
    }

    for how in ({"headers": bearer(token)}, {"params": {"token": token}}, {"params": {"token": "staff"}}):
        assert {http.request(*route, **how).status_code for route in routes - own - public} == {401}
    assert http.post("session", json={"token": token}).status_code == 401
    http.post("session", json={"token": "staff"})
    for headers in ({}, bearer("staff"), bearer(token[:-5]), {"authorization": b"Bearer \xe9"}):
        assert {http.request(*route, headers=headers).status_code for route in own} == {401}


def test_it_does_not_open_a_later_run_with_the_same_id(rig, http, claimed):
    headers = bearer(claimed.stream_token(cancel=True))
    claimed.delete(force=True)
    rig.submit(claim, run_id="r")

    assert problem(http.get("stream", headers=headers)) == (404, "unknown_run")
    assert problem(http.post("stream/cancel", json={"run_id": "r"}, headers=headers)) == (404, "unknown_run")


def test_an_open_stream_closes_when_its_token_expires(rig, claimed, monkeypatch):
    monkeypatch.setattr(streams, "QUIET_SECONDS", 0.05)
    address = f"stream?token={claimed.stream_token(expires_in=60)}"
    with served_on(rig) as http, http.stream("GET", address) as response:
        lines = response.iter_lines()
        assert ": keep-alive" in lines
        with time_machine.travel(time.time() + 62):
            assert list(events_in(lines)) == []
            assert "has expired" in http.get(address).json()["detail"]


def test_a_secret_is_replaced_while_its_tokens_are_in_use(rig, chatted, monkeypatch):
    def accepted(secrets, *tokens):
        monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", secrets)
        return [app_on(rig).get("stream", headers=bearer(token)).is_success for token in tokens]

    old, newer = chatted.stream_token(), "n" * 32
    assert accepted(f"{newer}, {SECRET}", old) == [True]
    new = chatted.stream_token()

    assert accepted(newer, old, new) == [False, True]
    assert accepted("", old, new) == [False, False]


def test_a_token_with_a_claim_of_a_later_release_is_refused(http, chatted):
    claims = jwt.decode(chatted.stream_token(), options={"verify_signature": False})
    tokens = [jwt.encode(claims | more, SECRET) for more in ({}, {"only_from": "10.0.0.1"}, {"aud": "another use"})]

    assert [http.get("stream", headers=bearer(token)).status_code for token in tokens] == [200, 401, 401]


def test_minting_says_what_is_wrong(rig, claimed, monkeypatch):
    with pytest.raises(InvalidInput, match=r"no node 'confrim'\. Did you mean 'confirm'"):
        claimed.stream_token(answer=["confrim"])
    with pytest.raises(InvalidInput, match="over 4,000 characters"):
        claimed.stream_token(data=[str(number) for number in range(1_000)])
    monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", "short")
    with pytest.raises(ConfigurationError, match=r"WAVEGRAPH_STREAM_SECRETS: .*32"):
        claimed.stream_token()
    monkeypatch.delenv("WAVEGRAPH_STREAM_SECRETS")
    assert problem(app_on(rig).post("runs/r/stream-token")) == (501, "not_configured")


@pytest.mark.parametrize(
    ("asked", "needed"),
    [
        ({}, []),
        ({"answer": ["confirm"]}, ["answer"]),
        ({"approve": ["a"]}, ["answer"]),
        ({"cancel": True}, ["operate"]),
    ],
)
def test_a_service_mints_nothing_that_it_may_not_do(rig, claimed, asked, needed):
    enough = ["submit", *(needed or ["read"])]
    tokens = {"full": {"token": "full", "roles": dict.fromkeys(enough, ["claim"])}}  # noqa: RUF024
    for role in enough:
        tokens[role] = {"token": role, "roles": tokens["full"]["roles"] | {role: ["other"]}}
    http = app_on(rig, tokens=tokens)

    full, *lacking = (http.post("runs/r/stream-token", json=asked, headers=bearer(name)) for name in tokens)

    assert http.get("stream/questions", headers=bearer(full.json()["token"])).json()["total"] == ("answer" in asked)
    assert {problem(each) for each in lacking} == {(403, "forbidden")}


def test_cors_is_for_listed_origins_and_stream_tokens_alone(rig, http, claimed):
    def allowed(http, path, origin):
        headers = {"origin": origin, "access-control-request-method": "POST"}
        return http.options(path, headers=headers).headers.get("access-control-allow-origin")

    def cancel(path, origin, headers):
        return http.post(path, headers={"origin": origin, "sec-fetch-site": "cross-site", **headers})

    token = bearer(claimed.stream_token(cancel=True))
    http.post("session", json={"token": "staff"})

    assert allowed(http, "stream/cancel", SHOP) == SHOP
    assert allowed(http, "stream/cancel", "https://other.example") is allowed(http, "runs", SHOP) is None
    assert allowed(app_on(rig), "stream/cancel", SHOP) is None
    assert "access-control-allow-origin" not in http.get("runs", headers={"origin": SHOP}).headers
    assert problem(cancel("runs/r/cancel", SHOP, {})) == (403, "cross_site")
    assert problem(cancel("runs/r/cancel", SHOP, bearer("staff"))) == (403, "cross_site")
    assert problem(cancel("stream/cancel", "https://other.example", token)) == (403, "cross_site")
    by_cookie = cancel("stream/cancel", SHOP, {})
    assert (by_cookie.status_code, by_cookie.headers["access-control-allow-origin"]) == (401, SHOP)
    assert "access-control-allow-credentials" not in by_cookie.headers
    assert cancel("stream/cancel", SHOP, token).status_code == 202
    with pytest.raises(ConfigurationError, match=r"WAVEGRAPH_API_ORIGINS: .*no path"):
        app_on(rig, origins=[f"{SHOP}/"])


def test_a_host_apps_logs_do_not_get_the_token(rig, chatted, caplog):
    token, queries, host = chatted.stream_token(), [], Starlette(routes=[Mount("/wg", app_on(rig).app)])

    async def copying(scope, receive, send):
        await host(copy := dict(scope), receive, send)
        queries.append(copy["query_string"])

    caplog.set_level(logging.INFO, "uvicorn.access")
    server = uvicorn.Server(uvicorn.Config(copying, port=0, log_config=None, lifespan="off"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        with caller(f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/wg") as http:
            assert seen(http, token, after=1)
    finally:
        server.should_exit = True
        thread.join()

    [line] = [record.getMessage() for record in caplog.records if record.name == "uvicorn.access"]
    assert "/wg/v1/stream?token=hidden&after=1" in line
    assert queries == [b"token=hidden&after=1"]
