import socket
import sys
import time
from http.client import HTTPConnection

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.api.serving import JSON, problem, served_here
from tests.client.graphs import double
from tests.support.waiting import PATIENCE
from wavegraph import AsyncClient
from wavegraph.cli.server import serve_in_background
from wavegraph.exceptions import ConfigurationError
from wavegraph.web import create_app
from wavegraph.web.access import SESSION_SECONDS
from wavegraph.web.server import Server

WRITER, READER = {"authorization": "Bearer writer"}, {"authorization": "bearer reader"}
SUBMISSION = {"graph": "double", "input": {"n": 1}}


@pytest.fixture
def client(cluster):
    cluster.client.submit(double, run_id="a/b")
    return AsyncClient(cluster.url, prefix=cluster.prefix)


def browser(client, **options):
    return TestClient(create_app(client, **options), "http://localhost", follow_redirects=False)


@pytest.fixture
def locked(client):
    return browser(client, token="writer", read_token="reader")


def test_all_but_health_and_signing_in_needs_a_token(locked):
    paths = locked.get("/v1/openapi.json", headers=READER).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    routes += [("get", path) for path in ("/v1/openapi.json", "/metrics", "/nothing", "/sign-in%2F..")]

    for headers in ({}, {"authorization": "Bearer write"}, {"authorization": b"Bearer \xe9"}):
        assert {route for route in routes if locked.request(*route, headers=headers).status_code != 401} == {
            ("get", "/v1/health"),
            ("get", "/v1/ready"),
            ("post", "/v1/session"),
            ("delete", "/v1/session"),
        }
    assert locked.get("/v1/runs").headers["www-authenticate"] == "Bearer"
    assert locked.get("/").headers["location"] == "/sign-in"


def test_the_signal_token_only_signals(client):
    relay = browser(client, token="writer", read_token="reader", signal_token="relay")
    paths = relay.get("/v1/openapi.json", headers=READER).json()["paths"]
    routes = [(method, path) for path in paths for method in paths[path] if not path.startswith("/v1/stream")]
    routes += [("get", "/metrics"), ("get", "/")]
    headers = {"authorization": "Bearer relay"}

    assert {route for route in routes if relay.request(*route, headers=headers).status_code != 403} == {
        ("get", "/v1/health"),
        ("get", "/v1/ready"),
        ("post", "/v1/session"),
        ("delete", "/v1/session"),
        ("post", "/v1/signals"),
        ("post", "/v1/runs/{id}/signals"),
    }
    assert relay.post("/v1/runs/a%2Fb/signals", json={"name": "paid"}, headers=headers).status_code == 202
    assert problem(relay.post("/v1/session", json={"token": "relay"})) == (403, "signal_only")
    assert problem(relay.post("/v1/signals", json={"name": "paid", "match": 1}, headers=READER)) == (403, "read_only")
    with pytest.raises(ConfigurationError, match=r"WAVEGRAPH_API_SIGNAL_TOKEN: .*the same"):
        create_app(client, token="secret", signal_token="secret")


def test_the_signal_token_learns_no_other_runs_id(client):
    relay = browser(client, token="writer", signal_token="relay")

    response = relay.post("/v1/runs/a%2Fc/signals", json={"name": "paid"}, headers={"authorization": "Bearer relay"})

    assert problem(response) == (404, "unknown_run") and "a/b" not in response.text
    assert "Did you mean 'a/b'?" in relay.get("/v1/runs/a%2Fc", headers=WRITER).text


def test_the_read_only_token_only_reads(locked):
    assert locked.get("/v1/session", headers=READER).json() == {
        "read_only": True,
        "token_required": True,
        "name": None,
        "roles": {"read": "*"},
    }
    assert problem(locked.post("/v1/runs", json=SUBMISSION, headers=READER)) == (403, "read_only")
    assert problem(locked.delete("/v1/runs/a%2Fb?force=true", headers=READER)) == (403, "read_only")
    assert locked.post("/v1/runs", json=SUBMISSION, headers=WRITER).status_code == 201


@pytest.mark.parametrize(("token", "status"), [("writer", 201), ("reader", 403)])
def test_a_cookie_stands_for_its_token_until_sign_out(locked, token, status):
    assert problem(locked.post("/v1/session", json={"token": "wrong"})) == (401, "unauthorized")
    cookie = locked.post("/v1/session", json={"token": token}).headers["set-cookie"]

    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and token not in cookie
    assert locked.post("/v1/runs", json=SUBMISSION).status_code == status
    assert locked.delete("/v1/session").status_code == 204
    assert locked.get("/v1/runs").status_code == 401


def test_a_cookie_holds_in_any_process_until_it_expires_or_the_token_changes(locked, client, monkeypatch):
    cookie = locked.post("/v1/session", json={"token": "writer"}).headers["set-cookie"].partition(";")[0]

    def status(token, cookie):
        return browser(client, token=token).get("/v1/session", headers={"cookie": cookie}).status_code

    assert status("writer", cookie) == 200
    assert status("changed", cookie) == status("writer", cookie.replace("=", "=9")) == 401
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert status("writer", cookie) == 401


def test_the_latest_sign_in_decides_the_right(locked):
    for token in ("reader", "writer", "reader", "writer"):
        locked.post("/v1/session", json={"token": token})
        assert locked.get("/v1/session").json()["read_only"] is (token == "reader")

    locked.delete("/v1/session")

    assert locked.get("/v1/session").status_code == 401


def test_the_cookie_that_the_document_names_holds_alone(locked, client):
    value = locked.post("/v1/session", json={"token": "writer"}).cookies["wavegraph_session"]

    response = browser(client, token="writer").get("/v1/session", headers={"cookie": f"wavegraph_session={value}"})

    assert response.status_code == 200


def test_a_foreign_host_is_refused(client):
    http = browser(client, hosts=["Runs.example"])
    hosts = ["localhost:1", "127.0.0.1", "[::1]:1", "runs.EXAMPLE:1", "other.example", "localhost.example", ""]

    assert [http.get("/v1/runs", headers={"host": host}).status_code for host in hosts] == [200] * 4 + [403] * 3


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "http://localhost"}, 202),
        ({"origin": "https://proxy.example", "sec-fetch-site": "same-origin"}, 202),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
    ],
)
def test_another_site_may_not_write(client, headers, status):
    response = browser(client).post("/v1/runs/a%2Fb/cancel", headers=headers)

    assert response.status_code == status
    assert response.headers["content-security-policy"].startswith("default-src 'none'")


def test_it_can_be_mounted_under_any_path(client):
    host = Starlette(routes=[Mount("/my tools/wg", create_app(client, token="writer"))])
    http = TestClient(host, "https://localhost/my tools/wg/", follow_redirects=False)

    assert http.get("").headers["location"] == "/my%20tools/wg/sign-in"
    assert http.get("v1/health").status_code == 200
    assert "Secure" in http.post("v1/session", json={"token": "writer"}).headers["set-cookie"]
    assert http.get("v1/runs/a%2Fb").json()["id"] == "a/b"
    assert http.post("v1/runs", json=SUBMISSION | {"id": "c/d"}).headers["location"] == "/my%20tools/wg/v1/runs/c%2Fd"


@pytest.mark.parametrize(
    ("headers", "start"),
    [({"content-length": "101"}, b""), ({"transfer-encoding": "chunked"}, b"40\r\n%s\r\n" % (b" " * 64) * 2)],
    ids=["declared", "chunked"],
)
def test_an_oversized_body_is_refused_before_its_end(cluster, monkeypatch, headers, start):
    monkeypatch.setenv("WAVEGRAPH_API_MAX_BODY_BYTES", "100")
    with served_here(cluster) as http:
        connection = HTTPConnection(http.base_url.host, http.base_url.port, timeout=PATIENCE)
        connection.request("POST", "/v1/runs", start, JSON | headers)

        assert connection.getresponse().status == 413
        assert problem(http.post("runs", content=b"{}".ljust(100), headers=JSON))[0] == 422
        connection.close()


def test_it_does_not_listen_beyond_loopback_without_a_token(client, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))

    with pytest.raises(ConfigurationError, match="set WAVEGRAPH_API_TOKEN"):
        Server(client, "0.0.0.0", 0)


def test_with_a_token_it_does_and_then_answers_to_any_name(client, monkeypatch):
    on_loopback = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: on_loopback)
    monkeypatch.setenv("WAVEGRAPH_API_TOKEN", "writer")

    with on_loopback:
        http = TestClient(Server(client, "0.0.0.0", 0).config.app, "http://any.example")

    assert [http.get("/v1/runs", headers=headers).status_code for headers in (WRITER, {})] == [200, 401]


def test_bad_settings_are_refused_by_name(client):
    with pytest.raises(ConfigurationError, match=r"WAVEGRAPH_API_READ_TOKEN: .*the same"):
        create_app(client, token="secret", read_token="secret")
    with pytest.raises(ConfigurationError, match="WAVEGRAPH_API_TOKEN"):
        create_app(client, token="")
    for hosts in (3, [3]):
        with pytest.raises(ConfigurationError, match="WAVEGRAPH_API_HOSTS"):
            create_app(client, hosts=hosts)
    with pytest.raises(ConfigurationError, match="takes an AsyncClient, not str"):
        create_app("redis://")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigurationError, match="--port"):
        Server(client, *taken.getsockname())


def test_without_the_extra_dev_carries_on_and_says_what_to_install(cluster, monkeypatch):
    monkeypatch.delitem(sys.modules, "wavegraph.web.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)

    with serve_in_background(cluster.url, cluster.prefix, None) as line:
        assert "pip install '.[web]'" in line
