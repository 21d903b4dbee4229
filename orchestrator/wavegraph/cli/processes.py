"""The commands that are a cluster's long-lived processes."""

from __future__ import annotations

import os
from typing import Annotated, Literal

import typer

from wavegraph.cli.options import Prefix, Url

Modules = Annotated[list[str], typer.Argument(metavar="MODULE...", help="Dotted modules or .py files.")]
Pool = Annotated[Literal["prefork", "threads"], typer.Option(help="Processes can be stopped; threads are lighter.")]
Concurrency = Annotated[int | None, typer.Option(min=1, metavar="N", help="Nodes at a time. Default: one a core.")]
Lease = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Silence that counts as death. Default: WAVEGRAPH_LEASE_SECONDS."),
]


def coordinator(url: Url = None, prefix: Prefix = None, lease_seconds: Lease = None) -> None:
    """Run one coordinator. Any number may run side by side."""
    from wavegraph.coordinator.service import Coordinator
    from wavegraph.model.settings import Settings
    from wavegraph.observe.logs import log_to_stderr

    log_to_stderr()
    Coordinator(Settings.read(url=url, prefix=prefix, lease_seconds=lease_seconds)).run()


def worker(
    modules: Modules,
    concurrency: Concurrency = None,
    pool: Pool = "prefork",
    queue: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Serve only this queue. May be repeated. Default: all.")
    ] = None,
    grace_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="To finish after SIGTERM. Default: WAVEGRAPH_GRACE_SECONDS.")
    ] = None,
    url: Url = None,
    prefix: Prefix = None,
    lease_seconds: Lease = None,
) -> None:
    """Serve every Graph at the top level of these modules."""
    from wavegraph.model.settings import Settings
    from wavegraph.observe.logs import log_to_stderr
    from wavegraph_workers.loading import load_graphs
    from wavegraph_workers.worker import Worker

    settings = Settings.read(url=url, prefix=prefix, lease_seconds=lease_seconds, grace_seconds=grace_seconds)
    graphs = load_graphs(modules).values()
    log_to_stderr()
    slots = concurrency or os.cpu_count() or 1
    raise typer.Exit(Worker(graphs, settings, pool=pool, concurrency=slots, queues=queue or ()).run())
