"""How each executor is set up and tuned."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.bare_chords import SLOTS
from benchmarks.compare import servers
from benchmarks.compare.side import Side
from tests.support.processes import free_port
from tests.support.release import Release

Setup = Callable[[Side], None]

PEERS = Path(__file__).parents[1] / ".venv"
PEERS_PYTHON = PEERS / "bin/python"
DBOS_POLL = 0.01

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "RESTATE_DISABLE_TELEMETRY": "true",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
}


@contextmanager
def started(setups: Mapping[str, Setup]) -> Iterator[list[Side]]:
    """The sides, frozen, once it has said what they are."""
    with ExitStack() as stack:
        sides = [stack.enter_context(Side(name)) for name in setups]
        for side in sides:
            setups[side.name](side)
            side.freeze()
            print(side.name, *side.facts, sep="\n  ", flush=True)
        yield sides


def wavegraph(
    side: Side, appendfsync: str, lease: float = 10, pool: str = "prefork", slots: int = SLOTS, link: float = 0
) -> None:
    """The coordinator and the workers are `link` milliseconds from Redis, and the client is next to it."""
    nodes, graphs = ("async", "async_workloads") if pool == "asyncio" else ("sync", "workloads")
    side.facts.append(f"one coordinator; {pool} workers of {slots} slots; {nodes} nodes; leases of {lease:g} s")
    side.env |= {"WAVEGRAPH_URL": servers.redis(side, appendfsync), "WAVEGRAPH_LEASE_SECONDS": lease}
    url = "--url", servers.link(side, link)
    coordinator = side.start(side.python, "-m", "wavegraph", "coordinator", *url)
    side.start_worker("wavegraph", "worker", f"benchmarks.{graphs}", "--pool", pool, "--concurrency", slots, *url)
    coordinator.wait_for_line("is ready")
    side.start_driver("on_cluster")


def release(side: Side, **how: object) -> None:
    """wavegraph as it was released, on today's libraries."""
    side.python = Release(side.folder).python
    wavegraph(side, **how)


def celery(side: Side, appendfsync: str, kind: str) -> None:
    wave = {"chords": "a chord", "tasks": "a plain task"}[kind]
    side.facts.append(f"{wave} and one write a wave; a prefork worker of {SLOTS} slots, acks_late; cannot recover")
    url = servers.redis(side, appendfsync)
    side.start_worker("benchmarks.bare_chords", url)
    side.start_driver("on_celery", url, kind)


def temporal(side: Side, start_to_close: float = 60, heartbeat: float = 0) -> None:
    _as_peer(side)
    timeouts = f"heartbeat and sticky queue timeouts of {heartbeat:g} s" if heartbeat else "no heartbeat"
    side.facts.append(f"async activities, no sandbox; start-to-close timeout of {start_to_close:g} s, {timeouts}")
    arguments = servers.temporal(side), start_to_close, heartbeat
    side.start_worker("benchmarks.drivers.on_temporal", "worker", *arguments)
    side.start_driver("on_temporal", "driver", *arguments)


def restate(side: Side) -> None:
    _as_peer(side)
    side.facts.append("a call through the server a node; async handlers in one process under granian")
    urls, port = servers.restate(side, PEERS / "node_modules"), free_port()
    options = "--interface=asgi", "--http=2", "--host=127.0.0.1", f"--port={port}", "--backpressure=4096"
    worker = side.start(side.python, "-m", "granian", *options, "benchmarks.drivers.on_restate:app")
    worker.wait_for_line("Started worker")
    side.start_driver("on_restate", *urls, f"http://127.0.0.1:{port}")


def dbos(side: Side) -> None:
    _as_peer(side)
    side.facts.append(f"a queued workflow a node, run by one other process; polls every {1000 * DBOS_POLL:g} ms")
    arguments = servers.postgres(side), DBOS_POLL
    side.start_driver("on_dbos", "driver", *arguments)  # first, since it makes the queue
    side.start_worker("benchmarks.drivers.on_dbos", "worker", *arguments)


def prefect(side: Side) -> None:
    _as_peer(side)
    side.facts.append("tasks on the driver's threads, 20 runs at a time; results in files, states sent on later")
    port = free_port()
    side.env |= {
        "PREFECT_HOME": side.folder,
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_LOGGING_LEVEL": "WARNING",
        "PREFECT_LOGGING_TO_API_ENABLED": "false",
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": servers.postgres(side).replace(":", "+asyncpg:", 1),
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    options = "--host", "127.0.0.1", "--port", port, "--analytics-off"
    servers.wait_for_port(side.start(PEERS_PYTHON.with_name("prefect"), "server", "start", *options), port)
    side.start_driver("on_prefect")


def in_process(side: Side, nodes: str, on_postgres: bool) -> None:
    saving = "one PostgresCheckpointer for all runs" if on_postgres else "no checkpointer"
    side.facts.append(f"Runner.arun_graph on one event loop; {nodes} nodes; {saving}")
    side.start_driver("in_process", nodes, servers.postgres(side) if on_postgres else "")


def langgraph(side: Side, nodes: str, on_postgres: bool) -> None:
    _as_peer(side)
    calling = "ainvoke on one event loop" if nodes == "async" else "invoke, on a thread a run"
    saving = 'a saver a run on a pool of 20 connections, durability="sync"' if on_postgres else "no checkpointer"
    side.facts.append(f"{calling}; {nodes} nodes, and Send for a wide wave; {saving}")
    side.start_driver("on_langgraph", nodes, servers.postgres(side) if on_postgres else "")


def _as_peer(side: Side) -> None:
    if not PEERS_PYTHON.exists():
        raise SystemExit(f"{side.name} is not installed. Run `make bench`, or leave it out with --sides.")
    side.python = PEERS_PYTHON
    side.env |= _NO_TELEMETRY
