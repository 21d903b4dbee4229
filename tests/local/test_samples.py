"""Stored checkpoints, put back without our own code, still resume."""

import asyncio
import json
import shutil

import psycopg
import pytest

from tests.local.samples import FOLDER, THREADS, VALUE, sample_graph
from tests.local.servers import BUCKET
from wavegraph import CheckpointError, Runner
from wavegraph.model.formats import BASE_FORMAT

TABLE = "wavegraph_checkpoints (thread text PRIMARY KEY, revision text, document text, saved_at timestamptz)"


@pytest.fixture(params=["file", "redis", "postgres", "s3"])
def restored(request, version, url_of, tmp_path, thread):
    """The URL of a store that holds the samples."""
    folder, url = FOLDER / f"format-{version}", url_of(request.param)
    match request.param:
        case "file":
            return shutil.copytree(folder / "file", tmp_path / "copy").as_uri()
        case "redis":
            for key, fields in json.loads((folder / "redis.json").read_text()).items():
                request.getfixturevalue("redis_server").client.hset(key, mapping=fields)
            return url
        case "postgres":
            url += f"?options=-csearch_path%3Ds{thread}"
            with psycopg.connect(url) as connection:
                connection.execute(f"CREATE SCHEMA s{thread}; CREATE TABLE {TABLE}")
                rows = "SELECT * FROM json_populate_recordset(NULL::wavegraph_checkpoints, %s)"
                connection.execute(
                    f"INSERT INTO wavegraph_checkpoints {rows}", [(folder / "postgres.json").read_text()]
                )
            return url
    for path in folder.glob("s3/samples/*"):
        request.getfixturevalue("s3").put_object(Bucket=BUCKET, Key=f"samples/{path.name}", Body=path.read_bytes())
    return f"s3://{BUCKET}/samples"


@pytest.mark.parametrize("version", range(1, BASE_FORMAT + 1))
def test_finished_failed_and_paused_runs_resume_and_repeat_nothing(restored):
    calls = []
    graph = sample_graph(calls, mended=True)

    async def main():
        stream = Runner.arun_graph_from_checkpoint_streamed(restored, THREADS["paused"], True, graph=graph)
        events = [event async for event in stream]
        return events, [await Runner.arun_graph_from_checkpoint(restored, id, graph=graph) for id in THREADS.values()]

    events, results = asyncio.run(main())

    assert [event.seq for event in events] == list(range(2, len(events) + 2))
    for result in results:
        assert (result["_status"], result["value"], result["receipt"], result["ok"]) == ("done", VALUE, "receipt", True)
    assert calls == []


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text[:-20], "not JSON"),
        (lambda text: "[]", "no checkpoint at all"),
        (lambda text: text.replace('"format": 1', '"format": 99'), "Upgrade wavegraph"),
        (lambda text: text.replace('"scope/0"', '"scope/9"'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"state": {}, "values": {}}), "no value"),
    ],
)
def test_a_spoilt_checkpoint_is_refused_and_left_as_it_is(spoil, reason, tmp_path):
    [sample] = FOLDER.glob("format-1/file/order*")
    path, text = tmp_path / "run.json", spoil(sample.read_text())
    path.write_text(text)

    with pytest.raises(CheckpointError, match=reason):
        sample_graph([], mended=True).run(checkpoint=path)
    assert path.read_text() == text
