"""A stream's filters mean the same in both clients and over HTTP."""

import asyncio

import pytest

from tests.api.serving import app_on, events_in, problem
from wavegraph import START, AsyncClient, Graph, InvalidInput
from wavegraph.client import feeds


def talk(state, ctx):
    for number in range(state.get(ctx.node, 1)):
        ctx.emit(number)


inner = Graph("inner").node("first", talk).edge(START, "first")
talks = Graph("talks").node("first", talk).node("sub", inner).node("last", talk)
talks.edge(START, "first").edge("first", "sub").edge("sub", "last")


@pytest.fixture
def run(rig, monkeypatch):
    """Whole batches of its events match no filter."""
    monkeypatch.setattr(feeds, "_BATCH", 8)
    run = rig.submit(talks, {"first": 40}, run_id="r")
    rig.finish(run)
    return run


@pytest.fixture(params=["sync", "async", "http"])
def read(request, rig, run):
    """Gives the events as dicts."""

    async def read_async(*after, **filters):
        same = await AsyncClient(rig.database.url, prefix=rig.database.endpoint.prefix).get("r")
        return [dict(event) async for event in same.events(*after, **filters)]

    def read_http(after=0, types=(), nodes=()):
        response = app_on(rig).get("runs/r/events", params={"after": after, "type": types, "node": nodes})
        if response.is_error:
            raise InvalidInput(response.json()["detail"])
        return list(events_in(response.text.splitlines()))

    return {
        "sync": lambda *after, **filters: [dict(event) for event in run.events(*after, **filters)],
        "async": lambda *after, **filters: asyncio.run(read_async(*after, **filters)),
        "http": read_http,
    }[request.param]


def test_a_filter_keeps_types_and_nodes_and_resumes(read):
    def sources(**filters):
        return {"/".join([*event["scope"], event.get("node", event["type"])]) for event in read(**filters)}

    assert sources(types=["node_stream", "graph_end"], nodes=["last"]) == {"last", "graph_end"}
    assert sources(types=["node_stream"], nodes=["first"]) == {"first"}
    assert sources(types=["node_end"], nodes=["sub/first"]) == {"sub/first"}
    assert sources(types=["node_end"], nodes=["sub"]) == {"sub", "sub/first"}
    ends = read(types=["node_end"])
    assert ends == [event for event in read() if event["type"] == "node_end"]
    assert read(ends[1]["seq"], types=["node_end"]) == ends[2:]
    with pytest.raises(InvalidInput, match="Did you mean 'node_end'"):
        read(types=["node_ends"])
    with pytest.raises(InvalidInput, match="Did you mean 'sub/first'"):
        read(nodes=["sub/frist"])


def test_the_last_id_of_a_filtered_stream_is_past_what_was_left_out(rig, run):
    http = app_on(rig)
    *_, last = (line[4:] for line in http.get("runs/r/events?type=graph_start").text.splitlines() if line[:4] == "id: ")

    assert http.get("runs/r/events?type=graph_start", headers={"last-event-id": last}).status_code == 204
    assert problem(http.get("runs/r/events?node=nobody")) == (422, "invalid_input", "node")
