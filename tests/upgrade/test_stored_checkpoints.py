"""The checkpoints that the release saved in each kind of store give their unread events and go on to their results."""

import asyncio
import json

import psycopg
import pytest

from tests.local.servers import BUCKET, s3_server
from tests.support.postgres_server import postgres_server
from tests.support.redis_server import RedisServer
from tests.upgrade import keys
from tests.upgrade.cases import EXPORTED, IN_CHECKPOINTS, relevant
from tests.upgrade.graphs import printing
from tests.upgrade.reader import resume
from tests.upgrade.stored_files import stored, without_additions

TABLE = """CREATE TABLE wavegraph_checkpoints (
    thread text PRIMARY KEY, revision text NOT NULL, document text NOT NULL, saved_at timestamptz NOT NULL DEFAULT now()
)"""
ROWS = "INSERT INTO wavegraph_checkpoints SELECT * FROM json_populate_recordset(NULL::wavegraph_checkpoints, %s)"


def restore_files(folder):
    for name, text in stored("file").items():
        (folder / name).write_text(text)
    return folder.as_uri()


@pytest.fixture(scope="module", params=["file", "redis", "postgres", "s3"])
def store(request, tmp_path_factory):
    """The URL of a store that holds the samples, and the events that each run had had when it was saved."""
    kind, folder = request.param, tmp_path_factory.mktemp(request.param)
    events = stored(f"{kind}-events")
    match kind:
        case "file":
            yield restore_files(folder), events
        case "redis":
            with RedisServer(folder) as server:
                keys.restore(server.client, "wavegraph", stored("redis"))
                yield server.url, events
        case "postgres":
            with postgres_server() as (url, _):
                with psycopg.connect(url) as connection:
                    connection.execute(TABLE)
                    connection.execute(ROWS, [json.dumps(stored("postgres"))])
                yield url, events
        case "s3":
            with s3_server(folder) as s3:
                for key, text in stored("s3").items():
                    s3.put_object(Bucket=BUCKET, Key=key, Body=text.encode())
                yield f"s3://{BUCKET}/samples", events


@pytest.mark.parametrize("name", IN_CHECKPOINTS)
def test_a_checkpoint_gives_its_unread_events_and_goes_on(name, store):
    url, saved_events = store

    events, result = asyncio.run(resume(url, name))

    assert relevant(result, IN_CHECKPOINTS[name]) == IN_CHECKPOINTS[name].result
    if name not in EXPORTED:  # an export holds no events
        unread = saved_events[name]
        assert without_additions(events[: len(unread)], unread) == unread
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


def test_raising_max_visits_lets_a_stopped_node_run_and_keeps_its_handled_error(tmp_path):
    _, result = asyncio.run(resume(restore_files(tmp_path), "exhausted", printing(max_visits=2)))

    assert (result["_status"], result["_path"][-2:]) == ("done", ["print", "post"])
    assert result["errors"] == {"print": "ConnectionError: the printer is down"}
