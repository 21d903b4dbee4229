"""The servers of a side, each its own and on loopback. They add their versions and durability to its facts."""

import json
import socket
import subprocess
import timeit
import tomllib
from contextlib import suppress
from pathlib import Path
from statistics import median
from urllib.error import URLError
from urllib.request import urlopen

import psycopg
from redis import Redis

from benchmarks.compare.side import Side
from tests.support.postgres_server import postgres_server
from tests.support.processes import Process, clean_environment, free_port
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


def link(side: Side, milliseconds: float) -> str:
    """The URL of the side's Redis, from a round trip of that length away."""
    if not milliseconds:
        return side.redis.url
    port = free_port()
    side.start(side.python, "-m", "benchmarks.link", port, side.redis.port, milliseconds).wait_for_line("serves")
    with Redis("127.0.0.1", port, protocol=2) as client:
        ping = median(timeit.repeat(client.ping, number=1, repeat=21))
    side.facts.append(f"a link of {milliseconds:g} ms, over which a PING takes {1000 * ping:.1f} ms")
    return f"redis://127.0.0.1:{port}/0"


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


def restate(side: Side, modules: Path) -> tuple[str, str]:
    """The URLs of its ingress and its admin API."""
    [program] = modules.glob("@restatedev/restate-server-*/bin/restate-server")
    ingress, admin = (f"127.0.0.1:{free_port()}" for _ in range(2))
    side.env |= {"RESTATE_INGRESS__BIND_ADDRESS": ingress, "RESTATE_ADMIN__BIND_ADDRESS": admin}
    command = [program, f"--base-dir={side.folder / 'restate'}", "--default-num-partitions=1", "--listen-mode=tcp"]
    command += ["--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1", f"--bind-port={free_port()}"]
    server = side.start(*command)

    def is_healthy(url: str) -> bool:
        assert server.popen.poll() is None, server.output()
        with suppress(URLError), urlopen(url):
            return True
        return False

    wait_for(lambda: is_healthy(f"http://{admin}/deployments"), "Restate's admin API")
    wait_for(lambda: is_healthy(f"http://{ingress}/restate/health"), "Restate's ingress")
    version = subprocess.check_output([program, "--version"], text=True).strip()
    settings = subprocess.check_output([*command, "--dump-config"], text=True, env=clean_environment(**side.env))
    syncs = not tomllib.loads(settings)["log-server"]["rocksdb-disable-wal-fsync"]
    side.facts.append(f"{version}, one node and one partition; its log is {'synced' if syncs else 'not synced'}")
    return f"http://{ingress}", f"http://{admin}"


def wait_for_port(server: Process, port: int) -> None:
    def listens() -> bool:
        assert server.popen.poll() is None, server.output()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens, f"a server on port {port}")
