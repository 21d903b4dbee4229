"""Servers of the API on loopback, and reading their answers."""

import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
from starlette.testclient import TestClient

from tests.support.cluster import WAVEGRAPH
from tests.support.waiting import PATIENCE
from wavegraph import AsyncClient
from wavegraph.web import create_app
from wavegraph.web.server import Server


def serve(cluster, **env):
    """`wavegraph serve`: its process and its address."""
    process = cluster.start(*WAVEGRAPH, "serve", "--port", 0, **env).wait_for_line("http://")
    return process, re.search(r"http://\S+", process.output())[0]


def caller(address):
    return httpx2.Client(base_url=f"{address}/v1/", timeout=PATIENCE, trust_env=False, verify=False)


@contextmanager
def served_here(cluster):
    """In this process, which is cheaper. It reads the environment."""
    server = Server(AsyncClient(cluster.url, prefix=cluster.prefix), "127.0.0.1", 0)
    with server.in_background(), caller(server.address) as http:
        yield http


def served_on(rig):
    return served_here(SimpleNamespace(url=rig.database.url, prefix=rig.database.endpoint.prefix))


def app_on(rig, **options):
    """The app itself, on a cluster without processes. It gives a stream only when that has closed."""
    client = AsyncClient(rig.database.url, prefix=rig.database.endpoint.prefix)
    return TestClient(create_app(client, **options), "http://localhost/v1/", follow_redirects=False)


def settle(rig, run):
    """Perform the tasks of all runs, and let time pass, until this run has ended or paused."""
    for _ in range(50):
        for send in rig.wait(0.1):
            rig.perform(send)
        if run.status() != "running":
            break
    return run.result(0)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def submit(http, graph, **input):
    """The run's path."""
    response = http.post("runs", content=json.dumps({"graph": graph, "input": input}), headers=JSON)
    assert response.status_code == 201, response.text
    return response.headers["location"].removeprefix("/v1/")


def rest(http, run):
    """The run, once it has ended or paused."""
    return http.get(run, params={"wait": PATIENCE / 2}).json()


def problem(response):
    assert response.headers["content-type"] == "application/problem+json", response.text
    body = response.json()
    assert body["status"] == response.status_code and body["title"] and body["detail"]
    return (body["status"], body["code"], body["field"]) if "field" in body else (body["status"], body["code"])


def messages_in(lines):
    """Pairs of an id and an event."""
    cursor = None
    for line in lines:
        if line.startswith("id: "):
            cursor = line[4:]
        elif line.startswith("data: "):
            yield cursor, json.loads(line[6:])


def events_in(lines):
    for cursor, event in messages_in(lines):
        assert event["seq"] == int(cursor)
        yield event


JSON = {"content-type": "application/json"}
SECRET = "a-secret-for-the-tests-of-stream-tokens"
