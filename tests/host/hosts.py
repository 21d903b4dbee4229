"""The three places where a node runs. Each is another process, so that Django and Sentry stay out of ours."""

import json
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.processes import ROOT, clean_environment
from tests.support.waiting import PATIENCE

KINDS = ["local", "prefork", "threads", "asyncio"]


@dataclass
class Host:
    kind: str
    log: Path
    send: object

    def run(self, graph, **state):
        return self.send(graph, state)


@contextmanager
def hosting(kind, module, redis_server, folder, *, slots=1, **env):
    if kind == "local":
        with _in_one_process(module, folder, env) as host:
            yield host
        return
    with Cluster(redis_server.url, folder) as cluster:
        cluster.coordinator(wait=False)
        worker = cluster.worker(module, pool=kind, concurrency=slots, **env)
        yield Host(kind, worker.log, lambda graph, state: cluster.client.submit(graph, state).result(PATIENCE))


@contextmanager
def _in_one_process(module, folder, env):
    def send(graph, state):
        print(json.dumps([graph, state]), file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, log.read_text()
        return json.loads(line)

    log = folder / "local.log"
    command = [sys.executable, "-m", "tests.host.in_process", module]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stderr=stderr, cwd=ROOT, env=clean_environment(**env), **pipes) as process,
    ):
        try:
            yield Host("local", log, send)
        finally:
            process.kill()
