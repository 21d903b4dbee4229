"""One stream for all the runs of a series, and the token that opens it."""

import asyncio
from itertools import islice

import pytest

from tests.api.serving import SECRET, app_on, bearer, messages_in, problem, served_on
from wavegraph import START, AsyncClient, Graph, InvalidInput, UnknownRun
from wavegraph.client import cluster_of, subscription
from wavegraph.client.feeds import Position, SeriesFeed
from wavegraph.model.requests import Requester
from wavegraph.store.audit import entry_for
from wavegraph.web import streams


def say(state, ctx):
    ctx.emit(state["text"])
    if state["text"] == "oops":
        raise ValueError


chat = Graph("chat").node("say", say).edge(START, "say")
asking = Graph("asking").ask("ask", "Well?", key="ok").edge(START, "ask")


@pytest.fixture(autouse=True)
def _settings(monkeypatch):
    """Nothing is found by polling, so a missed notification makes a test fail."""
    monkeypatch.setenv("WAVEGRAPH_STREAM_SECRETS", SECRET)
    monkeypatch.setattr(streams, "QUIET_SECONDS", 600)
    monkeypatch.setattr(subscription, "RECHECK_SECONDS", 600)


def finish(rig, run):
    rig.deliver()
    rig.finish(run)
    rig.deliver()
    return run


def turn(rig, text, graph=chat, series="s"):
    return finish(rig, rig.submit(graph, {"text": text}, series=series, run_id=text))


def feed_of(rig, cursor="0-0"):
    return SeriesFeed(rig.database, "s", Position.of(cursor), lambda event: event)


def drain(feed):
    return [entry for entries in iter(feed.read_some, []) for entry in entries]


def test_it_gives_each_run_whole_and_in_turn_and_resumes_anywhere(rig):
    first, dropped, last = (rig.submit(chat, {"text": text}, series="s", run_id=text) for text in "abc")
    dropped.cancel()
    finish(rig, dropped)  # It ends before the run that is ahead of it starts.
    for run in (first, last):
        finish(rig, run)
    turn(rig, "another", series="t")

    entries = drain(feed_of(rig))

    assert [event for _, event in entries] == [event for run in (first, dropped, last) for event in run.events()]
    for count, (cursor, _) in enumerate(entries, 1):
        assert drain(feed_of(rig, cursor)) == entries[count:]


def test_it_stays_with_the_latest_run_which_may_be_retried(rig):
    failed, feed = turn(rig, "oops"), feed_of(rig)
    entries = drain(feed)
    failed.retry()
    finish(rig, failed)
    later = turn(rig, "b")

    assert [event for _, event in entries + drain(feed)] == [*failed.events(), *later.events()]


def test_it_resumes_past_a_run_that_is_gone(rig):
    gone, kept = turn(rig, "a"), turn(rig, "b")
    cursor, _ = drain(feed_of(rig))[2]
    gone.delete()

    assert [event for _, event in drain(feed_of(rig, cursor))] == list(kept.events())


def test_a_client_follows_until_the_series_is_deleted(rig):
    turn(rig, "a"), turn(rig, "b")
    series = rig.client.series("s")
    pairs = series.events(types=["node_stream"])
    (cursor, a), (_, b) = islice(pairs, 2)
    turn(rig, "c")

    assert [a.data, b.data, next(pairs)[1].data] == ["a", "b", "c"]
    assert next(series.events(cursor, from_run="c", types="node_stream"))[1].data == "b"
    assert next(series.events(from_run="c", types="node_stream"))[1].data == "c"
    with pytest.raises(InvalidInput, match="Did you mean 'say'"):
        next(series.events(nodes=["sai"]))
    with pytest.raises(UnknownRun, match="has no run 'other'"):
        next(series.events(from_run=turn(rig, "other", series="t").id))
    series.delete()
    turn(rig, "of a new series")
    assert list(pairs) == []


def test_the_async_client_waits_for_the_first_run(rig):
    async def follow():
        series = AsyncClient(rig.database.url, prefix=rig.database.endpoint.prefix).series("s")
        waiting = asyncio.ensure_future(anext(series.events(types=["node_stream"])))
        await asyncio.to_thread(turn, rig, "a")
        return (await waiting)[1].data

    assert asyncio.run(follow()) == "a"


@pytest.mark.parametrize("reader", ["staff", "end user"])
def test_a_stream_opens_before_the_first_run_and_goes_from_run_to_run(rig, reader):
    with served_on(rig) as http:
        token = http.post("series/s/stream-token").json()["token"]
        address = ("series/s/events?" if reader == "staff" else f"stream?token={token}&") + "type=node_stream"
        with http.stream("GET", address) as response:
            messages, seen = messages_in(response.iter_lines()), []
            for text in "abc":
                turn(rig, text)
                seen.append(next(messages))
            with http.stream("GET", f"{address}&from_run=a", headers={"last-event-id": seen[0][0]}) as resumed:
                assert list(islice(messages_in(resumed.iter_lines()), 2)) == seen[1:]
            with http.stream("GET", f"{address}&from_run=c") as late:
                assert next(messages_in(late.iter_lines())) == seen[2]
            assert problem(http.get(f"{address}&after=3")) == (422, "invalid_input", "after")
            rig.client.series("s").delete()
            turn(rig, "of a new series")
            assert list(messages) == []

    assert [event["data"] for _, event in seen] == ["a", "b", "c"]


def test_a_token_acts_on_the_runs_of_its_series_alone(rig):
    http, series = app_on(rig), rig.client.series("s")
    http.headers.update(bearer(series.stream_token(answer=["ask"], cancel=True)))
    assert (http.get("stream/questions").json()["items"], http.post("stream/cancel").status_code) == ([], 202)
    first, second, other = (
        turn(rig, "a", asking),
        rig.submit(asking, series="s", run_id="b"),
        turn(rig, "other", asking, "t"),
    )
    [question] = http.get("stream/questions").json()["items"]

    assert problem(http.post("stream/cancel", json={"run_id": "other"})) == (404, "unknown_run")
    assert http.post("stream/answer", json={"question": question["id"], "value": 1}).status_code == 204
    assert http.post("stream/cancel", json={"run_id": "b"}).status_code == 202
    assert [finish(rig, run).status() for run in (first, second, other)] == ["done", "cancelled", "paused"]


def test_tokens_of_an_earlier_and_a_later_series_do_not_mix(rig):
    http, series = app_on(rig), rig.client.series("s")
    earlier = bearer(series.stream_token(cancel=True))
    turn(rig, "old")
    # As if its caller died before it had deleted the runs.
    cluster_of(rig.client).series.delete("s", force=False, audit_entry=entry_for(Requester()))
    later = bearer(series.stream_token(cancel=True))
    turn(rig, "new")

    assert problem(http.get("stream", headers=earlier)) == (404, "unknown_series")
    assert problem(http.post("stream/cancel", json={"run_id": "new"}, headers=earlier)) == (404, "unknown_series")
    assert problem(http.post("stream/cancel", json={"run_id": "old"}, headers=later)) == (404, "unknown_run")
    assert {event.run_id for _, event in drain(feed_of(rig))} == {"new"}


def test_a_token_does_not_open_the_runs_that_an_expired_series_left_under_its_name(rig):
    turn(rig, "old")
    rig.database.time += 2
    cluster_of(rig.client).series.expire(1)
    with served_on(rig) as http:
        http.headers.update(bearer(rig.client.series("s").stream_token(cancel=True)))
        turn(rig, "new")

        for start in ({}, {"after": "0-0"}, {"from_run": "old"}):
            with http.stream("GET", "stream", params=start) as response:
                assert next(messages_in(response.iter_lines()))[1]["run_id"] == "new"
        assert problem(http.post("stream/cancel", json={"run_id": "old"})) == (404, "unknown_run")
    assert {event.run_id for _, event in drain(feed_of(rig))} == {"old", "new"}


def test_a_service_for_one_graph_cannot_wait_for_a_series_of_another(rig):
    roles = {"submit": ["chat", "asking"], "read": ["chat"]}
    http = app_on(rig, tokens={"service": {"token": "service", "roles": roles}})
    http.headers.update(bearer("service"))
    tokens = {name: bearer(http.post(f"series/{name}/stream-token").json()["token"]) for name in "st"}
    feed = SeriesFeed(rig.database, "t", Position(0, 0), lambda event: event, graphs=["chat"])
    turn(rig, "a"), turn(rig, "b", asking, "t")

    assert [http.get("stream/questions", headers=each).status_code for each in tokens.values()] == [200, 404]
    assert (drain(feed), feed.has_ended()) == ([], True)
    assert problem(http.get("series/t/events")) == problem(http.post("series/t/stream-token")) == (403, "forbidden")
    assert http.post("series/u/stream-token", json={"cancel": True}).status_code == 403
