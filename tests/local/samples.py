"""Checkpoints as each store holds them, which every later release must still resume.

`python -m tests.local.samples` writes those of the current format. Never run it for a format that has been released.
"""

import asyncio
import json
import shutil
import tempfile
from contextlib import aclosing
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from tests.local.servers import BUCKET, s3_server
from tests.support.postgres_server import postgres_server
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from wavegraph import START, Graph, Runner, request_human_input
from wavegraph.checkpoints import checkpointer_at
from wavegraph.model.formats import BASE_FORMAT

FOLDER = Path(__file__).with_name("stored")
THREADS = {"done": "done", "failed": "failed", "paused": "Order 17/paused"}
VALUE = {"z": "a\0b", "big": 2**80, "text": "é" * 80}


def sample_graph(calls, *, mended):
    def charge(state, ctx):
        receipt = ctx.step("charge", lambda: calls.append("charge") or "receipt")
        if state["end"] == "failed" and not mended:
            raise RuntimeError("the printer is down")
        return {"receipt": receipt, "ok": state["end"] != "paused" or request_human_input("Go on?", schema=bool)}

    inner = Graph("inner").node("charge", charge).edge(START, "charge")
    graph = Graph("sample").node("first", lambda state: calls.append("first") or {"value": VALUE}).node("inner", inner)
    return graph.edge(START, "first").edge("first", "inner")


async def fill(url):
    """The paused run's reader left after one event."""
    graph = sample_graph([], mended=False)
    for end in ("done", "failed"):
        await Runner.arun_graph(graph, {"end": end}, url, THREADS[end])
    with checkpointer_at(url) as store:
        async with aclosing(Runner.arun_graph_streamed(graph, {"end": "paused"}, store, THREADS["paused"])) as stream:
            await anext(stream)
            wait_for(lambda: json.loads(store.load(THREADS["paused"]).text)["status"] == "paused")


def regenerate(target, scratch):
    def keep(name, content):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")

    shutil.rmtree(target, ignore_errors=True)
    asyncio.run(fill((target / "file").as_uri()))
    with RedisServer(scratch / "redis") as redis:
        asyncio.run(fill(redis.url))
        keep("redis.json", {key: redis.client.hgetall(key) for key in sorted(redis.client.keys())})
    with postgres_server() as (url, _), psycopg.connect(url, row_factory=dict_row) as connection:
        asyncio.run(fill(url))
        rows = connection.execute("SELECT thread, revision, document, saved_at::text FROM wavegraph_checkpoints")
        keep("postgres.json", rows.fetchall())
    with s3_server(scratch) as s3:
        asyncio.run(fill(f"s3://{BUCKET}/samples"))
        for each in s3.list_objects_v2(Bucket=BUCKET, Prefix="samples/")["Contents"]:
            keep(f"s3/{each['Key']}", s3.get_object(Bucket=BUCKET, Key=each["Key"])["Body"].read().decode())


if __name__ == "__main__":
    target = FOLDER / f"format-{BASE_FORMAT}"
    with tempfile.TemporaryDirectory() as scratch:
        regenerate(target, Path(scratch))
    for path in target.rglob("*.json"):  # tracebacks name the checkout
        path.write_text(path.read_text().replace(f"{Path(__file__).parents[2]}/", ""))
