"""The commands that run a coordinator or a worker, and the health check of their containers."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import Prefix, Url
from wavegraph.cli.output import Exit, say, show
from wavegraph.exceptions import ConfigurationError

if TYPE_CHECKING:
    from wavegraph.client import Client

ASYNCIO_SLOTS = 1_000
_ASYNCIO_THREADS = 32

Modules = Annotated[list[str], typer.Argument(metavar="MODULE...", help="Dotted modules or .py files.")]
Pool = Annotated[
    Literal["prefork", "threads", "asyncio"],
    typer.Option(help="Processes can be stopped; threads are lighter; asyncio holds thousands of async nodes."),
]
Concurrency = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help=f"Nodes at a time. Default: one a usable CPU, or {ASYNCIO_SLOTS} on asyncio."
    ),
]
Lease = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Silence that counts as death. Default: WAVEGRAPH_LEASE_SECONDS."),
]


def coordinator(url: Url = None, prefix: Prefix = None, lease_seconds: Lease = None) -> None:
    """Run one coordinator. Any number may run side by side."""
    from wavegraph.coordinator.service import Coordinator
    from wavegraph.observe.logs import log_to_stderr
    from wavegraph.settings import Settings

    log_to_stderr()
    Coordinator(Settings.read(url=url, prefix=prefix, lease_seconds=lease_seconds)).run()


def worker(
    modules: Modules,
    concurrency: Concurrency = None,
    pool: Pool = "prefork",
    autoscale: Annotated[
        str | None, typer.Option(metavar="MAX,MIN", help="Grow and shrink a prefork pool with the work at hand.")
    ] = None,
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Serve only this queue. May be repeated. Default: all.")
    ] = None,
    grace_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="To finish after SIGTERM. Default: WAVEGRAPH_GRACE_SECONDS.")
    ] = None,
    url: Url = None,
    prefix: Prefix = None,
    lease_seconds: Lease = None,
    threads: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help=f"Plain nodes at a time on asyncio. Default: {_ASYNCIO_THREADS}."),
    ] = None,
) -> None:
    """Serve every Graph at the top level of these modules."""
    from wavegraph.observe.logs import log_to_stderr
    from wavegraph.settings import Settings
    from wavegraph_workers.loader import load_graphs
    from wavegraph_workers.worker import Worker

    settings = Settings.read(url=url, prefix=prefix, lease_seconds=lease_seconds, grace_seconds=grace_seconds)
    slots, fewest = _size(concurrency, autoscale, pool)
    if threads and pool != "asyncio":
        raise ConfigurationError(f"--threads needs --pool asyncio. On {pool}, --concurrency sets the pool's size.")
    graphs = load_graphs(modules).values()
    log_to_stderr()
    threads, queues = threads or _ASYNCIO_THREADS, queue or ()
    served = Worker(graphs, settings, pool=pool, concurrency=slots, fewest=fewest, threads=threads, queues=queues)
    raise typer.Exit(served.run())


def _size(concurrency: int | None, autoscale: str | None, pool: str) -> tuple[int, int | None]:
    """The most slots, and the fewest if their number is to vary."""
    from wavegraph.broker.consumer import usable_cpus

    if autoscale is None:
        return concurrency or (ASYNCIO_SLOTS if pool == "asyncio" else usable_cpus()), None
    if concurrency:
        raise ConfigurationError("--autoscale and --concurrency both set the pool's size. Give one of them.")
    if pool != "prefork":
        raise ConfigurationError("--autoscale needs --pool prefork. The others grow on demand, up to --concurrency.")
    numbers = re.fullmatch(r"([1-9][0-9]*), *([0-9]+)", autoscale)
    if not numbers or int(numbers[1]) < int(numbers[2]):
        raise ConfigurationError(f"--autoscale takes MAX,MIN with the larger first, such as 8,2, not {autoscale!r}")
    return int(numbers[1]), int(numbers[2])


@on_cluster
def health(
    client: Client, role: Annotated[Literal["coordinator", "worker"], typer.Argument(metavar="coordinator|worker")]
) -> None:
    """Exit with 0 if a coordinator or a worker on this host has beaten within its lease."""
    from wavegraph.client import cluster_of
    from wavegraph.client.fleet import local_processes

    if role not in local_processes(cluster_of(client)).values():
        say(f"no {role} on this host is beating")
        raise typer.Exit(Exit.NOT_DONE)
    show(f"a {role} on this host is beating")
