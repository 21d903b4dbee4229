"""A cluster's keys, with a done, a failed, a paused and a running run, which every later release must carry on.

`python -m tests.stored.samples` writes those of the current format. Never run it for a format that has been released.
"""

import json
import os
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.redis_server import RedisServer
from tests.support.waiting import PATIENCE, wait_for
from wavegraph import START, Graph, request_human_input
from wavegraph.model.formats import BASE_FORMAT

FOLDER = Path(__file__).parent
VALUE = {"z": "a\0b", "big": 2**80, "text": "é" * 80}

# Each start says which generation of worker ran it, so a result shows what was kept and what ran again.
GENERATION = os.environ.get("GENERATION")


def charge(state, ctx):
    receipt = ctx.step("charge", lambda: GENERATION)
    if GENERATION == "old" and state["end"] == "failed":
        raise RuntimeError("the printer is down")
    if GENERATION == "old" and state["end"] == "running":
        ctx.emit("charged")
        wait_for(lambda: False, "the kill")
    return {"receipt": receipt, "ok": state["end"] != "paused" or request_human_input("Go on?", schema=bool)}


sample = Graph("sample").node("first", lambda state: {"value": VALUE, "first": GENERATION})
sample.node("inner", Graph("inner").node("charge", charge).edge(START, "charge"))
sample.map("last", lambda item: GENERATION, over="items", key="last")
sample.edge(START, "first").edge("first", "inner").edge("inner", "last")

_READ = {
    "hash": lambda client, key: client.hgetall(key),
    "list": lambda client, key: client.lrange(key, 0, -1),
    "set": lambda client, key: sorted(client.smembers(key)),
    "string": lambda client, key: client.get(key),
    "zset": lambda client, key: dict(client.zrange(key, 0, -1, withscores=True)),
}
_WRITE = {
    "hash": lambda client, key, value: client.hset(key, mapping=value),
    "list": lambda client, key, value: client.rpush(key, *value),
    "set": lambda client, key, value: client.sadd(key, *value),
    "string": lambda client, key, value: client.set(key, value),
    "zset": lambda client, key, value: client.zadd(key, value),
}


def restore(path, client, prefix):
    for key, (kind, value) in json.loads(path.read_text()).items():
        _WRITE[kind](client, f"{prefix}:{key}", value)


def regenerate(folder):
    with RedisServer(folder) as server, Cluster(server.url, folder, GENERATION="old") as cluster:
        processes = [cluster.coordinator(), cluster.worker("tests.stored.samples")]
        for end in ("done", "failed", "paused"):
            assert cluster.client.submit("sample", {"end": end, "items": [1]}, run_id=end).result(PATIENCE)
        running = cluster.client.submit("sample", {"end": "running", "items": [1]}, run_id="running")
        next(event for event in running.events() if event.type == "node_stream")
        fleet = cluster.client.workers()
        for process in processes:
            process.kill()
        keys = {key.partition(":")[2]: (server.client.type(key), key) for key in sorted(server.client.keys())}
        stored = {name: [kind, _READ[kind](server.client, key)] for name, (kind, key) in keys.items()}
    text = json.dumps(stored, indent=1) + "\n"
    for number, member in enumerate([*fleet.coordinators, *(worker.id for worker in fleet.workers)]):
        text = text.replace(member, f"host-{number}-000000")
    (FOLDER / f"format-{BASE_FORMAT}.json").write_text(text.replace(str(FOLDER.parents[1]), "/app"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        regenerate(scratch)
