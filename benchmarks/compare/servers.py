"""The servers of a side, each its own and on loopback. They add their versions and durability to its facts."""

import json
import socket
import subprocess

import psycopg

from benchmarks.compare.side import Side
from tests.support.postgres_server import postgres_server
from tests.support.processes import Process, free_port
from tests.support.redis_server import RedisServer
from tests.support.waiting import wait_for
from wavegraph.embedded.programs import fetch

_TEMPORAL_PRAGMAS = ["journal_mode=WAL", "synchronous=NORMAL"]
_TEMPORAL_TUNING = {
    "system.enableActivityEagerExecution": True,
    "frontend.rps": 100_000,
    "frontend.namespaceRPS": 100_000,
    "history.timerProcessorMaxPollRPS": 10_000,
    "history.transferProcessorMaxPollRPS": 10_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


def redis(side: Side, appendfsync: str) -> str:
    server = side.redis = side.enter_context(RedisServer(side.folder / "redis", "--appendfsync", appendfsync))
    side.count(server.process)
    about, settings = server.client.info("server"), server.client.config_get("appendonly", "appendfsync")
    name = f"Valkey {about['valkey_version']}" if "valkey_version" in about else f"Redis {about['redis_version']}"
    side.facts.append(f"{name}: {', '.join(f'{key}={value}' for key, value in sorted(settings.items()))}")
    return server.url


def postgres(side: Side) -> str:
    url, process = side.enter_context(postgres_server("fsync=on", "max_connections=200", "shared_buffers=512MB"))
    side.count(process)
    with psycopg.connect(url) as connection:
        version, fsync, commit = (
            connection.execute("SELECT current_setting(%s)", [name]).fetchone()[0]
            for name in ("server_version", "fsync", "synchronous_commit")
        )
    side.facts.append(f"Postgres {version}: fsync={fsync}, synchronous_commit={commit}")
    return url


def temporal(side: Side) -> str:
    program, port = fetch("temporalio-cli") / "temporal", free_port()
    command = [program, "--disable-config-file", "--disable-config-env"]
    options = ["--headless", "--ip=127.0.0.1", f"--port={port}", f"--db-filename={side.folder / 'temporal.db'}"]
    options += [f"--sqlite-pragma={pragma}" for pragma in _TEMPORAL_PRAGMAS]
    options += [f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in _TEMPORAL_TUNING.items()]
    wait_for_port(side.start(*command, "server", "start-dev", *options), port)
    probe = [*command, "workflow", "count", f"--address=127.0.0.1:{port}"]
    wait_for(lambda: subprocess.run(probe, capture_output=True).returncode == 0, "Temporal's namespace")
    version = subprocess.check_output([program, "--version"], text=True).partition("(Server ")[2].partition(",")[0]
    side.facts.append(
        f"dev server {version} on a SQLite file: {', '.join(_TEMPORAL_PRAGMAS)} (a commit is not synced); "
        "eager activities, one partition, raised rate limits"
    )
    return f"127.0.0.1:{port}"


def wait_for_port(server: Process, port: int) -> None:
    def listens() -> bool:
        assert server.popen.poll() is None, server.output()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, f"a server on port {port}")
