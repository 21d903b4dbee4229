"""One contract, for every built-in checkpointer."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.local import racer
from tests.local.servers import BUCKET, aws_settings
from tests.support.postgres_server import PASSWORD
from tests.support.processes import free_port
from tests.support.proxy import Proxy
from wavegraph import START, CheckpointConflictError, CheckpointError, ConfigurationError, Graph, Runner
from wavegraph.checkpoints import MemoryCheckpointer, checkpointer_at

DURABLE = ["file", "redis", "postgres", "s3"]


@pytest.fixture(params=["memory", *DURABLE])
def store(request, url_of):
    with MemoryCheckpointer() if request.param == "memory" else checkpointer_at(url_of(request.param)) as store:
        yield store


def test_only_the_holder_of_the_latest_revision_can_save(store, thread):
    assert store.load(thread) is None
    first = store.save(thread, '"one"', None)
    second = store.save(thread, '"two"', first)

    for stale in (None, first):
        with pytest.raises(CheckpointConflictError, match=thread):
            store.save(thread, '"three"', stale)
    assert store.load(thread) == ('"two"', second)


def test_a_deleted_thread_is_not_brought_back_by_its_last_writer(store, thread):
    revision = store.save(thread, '"one"', None)
    store.delete(thread)
    store.delete(thread)

    with pytest.raises(CheckpointConflictError):
        store.save(thread, '"two"', revision)
    assert store.load(thread) is None


def test_a_save_sent_again_after_a_lost_reply_is_no_conflict(store, thread):
    first = store.save(thread, '"one"', None)
    assert store.save(thread, '"one"', None) == first
    second = store.save(thread, '"two"', first)
    assert store.save(thread, '"two"', first) == second


@pytest.mark.parametrize("kind", ["redis", "postgres", "s3"])
def test_a_save_whose_reply_the_network_loses_succeeds(kind, url_of, thread, monkeypatch):
    url = url_of(kind)
    port = urlsplit(os.environ["AWS_ENDPOINT_URL"] if kind == "s3" else url).port
    with Proxy(port) as proxy:
        detour = urlsplit(proxy.url).port
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{detour}")
        with checkpointer_at(url.replace(f":{port}/", f":{detour}/")) as store:
            revision = store.load(thread)
            for text in ('"the first"', '"the second"'):
                proxy.to_lose.append(text.encode())
                revision = store.save(thread, text, revision)

                assert (proxy.to_lose, store.load(thread)) == ([], (text, revision))


def test_awkward_thread_ids_are_kept_apart(store, thread, tmp_path):
    starts = ["../x", "/x", "x", "X", "x/", "x.json", "x\0", "%78", "é", "e\u0301", "' OR 1=1 --", "*", "{x}"]
    ids = [*(start + thread for start in starts), *(thread + "字" * 160 + end for end in "ab"), "..", "."]
    for each in ids:
        store.save(each, json.dumps(each), None)

    assert [json.loads(store.load(each).text) for each in ids] == ids
    names = [path.name.casefold() for path in tmp_path.glob("some runs/*")]
    assert len(set(names)) == len(names)
    assert {path.name for path in tmp_path.iterdir()} <= {"some runs"}


def test_values_come_back_exactly(store, thread):
    value = {"z": "a\0b", "big": 7**200, "a": [{}, []], "__type__": "🌊\ud800", "float": 0.1, "long": "\0é" * 300_000}
    graph = Graph("exact").ask("ask", "Why\0?", key="answer").edge(START, "ask")

    async def main():
        await Runner.arun_graph(graph, {"value": value}, store, thread)
        return await Runner.arun_graph_from_checkpoint(store, thread, value, graph=graph)

    result = asyncio.run(main())

    assert json.dumps([result["value"], result["answer"]]) == json.dumps([value, value])


def test_of_eight_threads_one_wins(store, thread):
    revision, barrier = store.save(thread, "null", None), Barrier(8)

    def save(number):
        barrier.wait()
        return store.save(thread, str(number), revision)

    with ThreadPoolExecutor(8) as pool:
        errors = [type(future.exception()) for future in [pool.submit(save, number) for number in range(8)]]

    assert errors.count(CheckpointConflictError) == 7
    assert store.load(thread).text == str(errors.index(type(None)))


@pytest.mark.parametrize("kind", DURABLE)
def test_of_eight_processes_one_creates_one_saves_and_one_answers(kind, url_of, thread, ledger):
    url, asking = url_of(kind), f"{thread}-asking"
    asyncio.run(Runner.arun_graph(racer.refund, {"ledger": str(ledger)}, url, asking))

    *saves, answers = racer.race(url, *[("save", thread)] * 5, ("answer", asking))

    expected = None
    for outcomes in saves:
        assert sorted(outcomes) == ["CheckpointConflictError"] * 7 + ["won"]
        expected = json.dumps([outcomes.index("won"), expected])
    assert sorted(answers) == ["InterruptAlreadyResolved"] * 7 + ["won"]
    assert ledger.count("pay") == 1
    with checkpointer_at(url) as store:
        assert store.load(thread).text == expected
        assert json.loads(store.load(asking).text)["state"]["by"] == answers.index("won")


def test_racing_processes_make_the_postgres_table_once(postgres, thread):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA s{thread}")

    [outcomes] = racer.race(f"{postgres}?options=-csearch_path%3Ds{thread}", ("save", thread))

    assert sorted(outcomes) == ["CheckpointConflictError"] * 7 + ["won"]


def test_a_postgres_connection_that_was_dropped_is_made_again(postgres, thread):
    with checkpointer_at(f"{postgres}?application_name={thread}") as store, psycopg.connect(postgres) as admin:
        revision = store.save(thread, "1", None)
        ending = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = %s"
        assert admin.execute(ending, [thread]).fetchall() == [(True,)]

        assert store.save(thread, "2", revision) == store.load(thread).revision


def refusal(url, kind=CheckpointError):
    with pytest.raises(kind) as caught, checkpointer_at(url) as store:
        store.save("thread", "{}", None)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    return str(caught.value)


@pytest.mark.parametrize("scheme", ["redis", "postgresql"])
def test_an_unreachable_store_is_named_without_its_password(scheme):
    port = free_port()

    assert f"127.0.0.1:{port}" in refusal(f"{scheme}://me:{PASSWORD}@127.0.0.1:{port}/0")


def test_an_unreachable_s3_says_what_to_check(s3, monkeypatch):
    for name, value in (aws_settings(free_port()) | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)

    assert "AWS_ENDPOINT_URL" in refusal(f"s3://{BUCKET}")


def test_wrong_credentials_are_reported(postgres, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-wrong")

    assert "password authentication failed" in refusal(postgres.replace(PASSWORD, "hunter2-wrong"))
    assert "SignatureDoesNotMatch" in refusal(f"s3://{BUCKET}")


def test_a_missing_bucket_is_not_taken_for_a_missing_thread(s3):
    with pytest.raises(CheckpointError, match="NoSuchBucket"), checkpointer_at("s3://absent") as store:
        store.load("thread")


@pytest.mark.parametrize(
    "url",
    [
        "runs",
        "file:",
        "file://hunter2/runs",
        "mysql://me:hunter2@127.0.0.1",
        "s3://me:hunter2@bucket",
        "redis://me:a/hunter2@127.0.0.1",
        "postgresql://me:hunter2%zz@127.0.0.1",
        "postgresql://me:a@hunter2@127.0.0.1",
        "postgresql://me:a/hunter2@127.0.0.1",
    ],
)
def test_a_malformed_url_is_refused_and_not_quoted(url):
    assert "URL" in refusal(url, ConfigurationError)


@pytest.mark.parametrize(
    ("url", "module", "extra"), [("s3://b", "boto3", "s3"), ("postgresql://127.0.0.1", "psycopg", "postgres")]
)
def test_a_missing_extra_says_what_to_install(url, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)

    assert f"pip install '.[{extra}]'" in refusal(url, ConfigurationError)


def test_no_store_library_is_imported_until_it_is_used():
    script = "import sys, wavegraph.runner; print(*{'boto3', 'psycopg', 'redis'} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
