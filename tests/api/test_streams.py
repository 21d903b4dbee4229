import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.api.serving import caller, events_in, problem, rest, serve, served_here, submit
from tests.client.graphs import double
from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph.web import streams


def output_of(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_reader_that_comes_back_misses_nothing_and_is_told_when_to_stop(http, ledger):
    run = submit(http, "talk", words=200, ledger=str(ledger))
    with http.stream("GET", f"{run}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        seen = [event for _, event in zip(range(50), events_in(response.iter_lines()), strict=False)]
    with http.stream("GET", f"{run}/events?after=3", headers={"Last-Event-ID": "50"}) as response:
        ledger.open("go")
        seen += events_in(response.iter_lines())

    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert [event["data"] for event in seen if event["type"] == "node_stream"] == list(range(200))
    assert http.get(f"{run}/events", headers={"Last-Event-ID": str(len(seen))}).status_code == 204
    assert problem(http.get(f"{run}/events", headers={"Last-Event-ID": "x"})) == (422, "invalid_input", "Last-Event-ID")


def test_a_stream_is_kept_alive_through_a_pause(working, monkeypatch):
    monkeypatch.setattr(streams, "QUIET_SECONDS", 0.05)
    with served_here(working) as http:
        run = submit(http, "approval", title="it")
        paused = rest(http, run)
        with http.stream("GET", f"{run}/events?after={paused['seq']}") as response:
            lines = response.iter_lines()
            assert ": keep-alive" in lines
            http.post(f"{run}/questions/{paused['result']['_interrupts'][0]['id']}/answer", json={"value": True})
            *_, end = events_in(lines)

    assert (end["status"], end["state"]["ok"]) == ("done", True)


def test_a_stream_ends_when_its_run_is_deleted(cluster, monkeypatch):
    monkeypatch.setattr(streams, "QUIET_SECONDS", 0.05)
    cluster.client.submit(double, run_id="r")
    with served_here(cluster) as http, http.stream("GET", "runs/r/events") as response:
        assert http.delete("runs/r?force=true").status_code == 204
        assert list(events_in(response.iter_lines())) == []


def test_streams_share_connections_and_outlast_an_outage_in_which_requests_get_503(tmp_path):
    with RedisServer(tmp_path) as redis, Cluster(redis.url, tmp_path) as cluster, served_here(cluster) as http:
        runs = [cluster.client.submit(double, {"n": 1}) for _ in range(40)]
        with ExitStack() as stack:
            readers = [stack.enter_context(http.stream("GET", f"runs/{run.id}/events")) for run in runs]
            wait_for(lambda: len(redis.client.pubsub_channels()) == len(runs), "the subscriptions")
            assert redis.client.info("clients")["connected_clients"] < 10

            redis.process.kill()
            with ThreadPoolExecutor() as threads:
                refusals = list(threads.map(http.get, ["ready", "runs", f"runs/{runs[0].id}/events"]))
            assert {problem(each) for each in refusals} == {(503, "redis_unavailable")}
            assert "redis://" not in refusals[0].text  # it needs no token
            assert http.get("health").status_code == 200

            redis.start()
            cluster.coordinator(wait=False)
            assert http.get("ready").status_code == 200
            assert {next(events_in(reader.iter_lines()))["type"] for reader in readers} == {"graph_start"}


def test_sigterm_ends_streams_and_waits_cleanly(cluster, redis_server):
    cluster.client.submit(double, run_id="r")
    process, address = serve(cluster)
    with caller(address) as http, http.stream("GET", "runs/r/events") as stream, ThreadPoolExecutor() as threads:
        waiting = threads.submit(http.get, "runs/r?wait=300")
        wait_for(lambda: len(redis_server.client.pubsub_channels(f"{cluster.prefix}:*")) == 2, "both to wait")
        process.signal_group(signal.SIGTERM)

        assert stream.read().startswith(b"retry:")
        assert waiting.result().json()["status"] == "running"
    assert (process.wait(), process.output()) == (0, f"{address}\n")


def test_curl_submits_and_follows(working):
    curl, runs = ("curl", "--silent", "--fail", "--noproxy", "*"), f"{working.address}/v1/runs"
    run = json.loads(output_of(*curl, runs, "--json", '{"graph": "double", "input": {"n": 21}}'))
    *_, end = events_in(output_of(*curl, "--no-buffer", f"{runs}/{run['id']}/events").splitlines())

    assert end["state"] == {"n": 42}


def test_node_answers_a_question_and_resumes_until_it_is_told_to_stop(working):
    script = Path(__file__).with_name("client.mjs")
    seen = json.loads(output_of("node", script, working.address))

    assert seen == {"ends": ["paused", "done"], "ok": True, "statuses": [200, 200, 204]}
