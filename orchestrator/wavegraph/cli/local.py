"""The commands that start their own cluster on this machine."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from wavegraph.cli.blobs import Files, with_files
from wavegraph.cli.modules import all_graphs, one_graph
from wavegraph.cli.options import RunInput, read_object
from wavegraph.cli.output import exit_with, say, show, show_json
from wavegraph.cli.processes import ASYNCIO_SLOTS, Modules, Pool
from wavegraph.cli.results import follow
from wavegraph.cli.server import PORT, serve_in_background
from wavegraph.exceptions import RunConflict
from wavegraph.model.text import listing

if TYPE_CHECKING:
    from wavegraph.embedded.cluster import EmbeddedCluster
    from wavegraph.graph import Graph

_DATA = Path(".wavegraph")
_SLOTS = {"prefork": 4, "threads": 4, "asyncio": ASYNCIO_SLOTS}

Slots = Annotated[
    int | None,
    typer.Option(
        "--concurrency", min=1, metavar="N", help=f"Nodes at a time. Default: 4, or {ASYNCIO_SLOTS} on asyncio."
    ),
]


def run(
    target: Annotated[str, typer.Argument(metavar="MODULE[:GRAPH]", help="A dotted module or a .py file.")],
    input: RunInput = "{}",
    files: Files = None,
    signals: Annotated[
        str, typer.Option("--signals", metavar="JSON|@FILE|-", help="To send to the run: their values, by name.")
    ] = "{}",
    local: Annotated[bool, typer.Option("--local", help="In this process, with no server.")] = False,
    concurrency: Slots = None,
    pool: Pool = "prefork",
) -> None:
    """Run a graph once on a cluster of its own, and print the result."""
    state, graph = read_object(input, "the input"), one_graph(target)
    given = read_object(signals, "--signals")
    _warn_of([graph])
    if files:
        from wavegraph.blobs.access import LocalBlobs

        # The cluster's nodes find them in the same folder, which goes with this process unless it is the user's own.
        os.environ["WAVEGRAPH_BLOBS"] = (blobs := LocalBlobs()).store.shown
        state = with_files(state, files, blobs.put)
    if local:
        _run_here(graph, state, given)

    from wavegraph.embedded.cluster import EmbeddedCluster
    from wavegraph.graph.builder import program_of
    from wavegraph.local.opened_run import open_run

    open_run(program_of(graph), state, None, signals=given)  # refuses bad input before any process starts
    with supervised(EmbeddedCluster([target], pool=pool, concurrency=concurrency or _SLOTS[pool])) as cluster:
        handle = cluster.client.submit(graph.name, state)
        with suppress(RunConflict):  # The run has ended without waiting for them all.
            for name, value in given.items():
                handle.signal(name, value)
        follow(handle)


def dev(
    modules: Modules,
    concurrency: Slots = None,
    pool: Pool = "prefork",
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help=f"Of the page and the API. Default: {PORT}, if it is free.")
    ] = None,
) -> None:
    """Keep a cluster up until Ctrl-C, with its data in .wavegraph/, and print its URL."""
    from wavegraph.embedded.cluster import PREFIX, EmbeddedCluster

    graphs = all_graphs(modules)
    _warn_of(graphs.values())
    with supervised(
        EmbeddedCluster(modules, data=_DATA, pool=pool, concurrency=concurrency or _SLOTS[pool])
    ) as cluster:
        (cluster.folder / ".gitignore").write_text("*\n")
        prefix = f" WAVEGRAPH_PREFIX={PREFIX}" if os.environ.get("WAVEGRAPH_PREFIX") else ""
        with suppress(KeyboardInterrupt), serve_in_background(cluster.url, PREFIX, port, cluster.blobs) as notice:
            show(cluster.url)
            say(notice)
            say(f"Serving {listing(graphs)} until Ctrl-C. In another terminal:")
            say(f"  export WAVEGRAPH_URL=$(cat {shlex.quote(str(cluster.folder / 'url'))}){prefix}")
            say(f"  export WAVEGRAPH_BLOBS={shlex.quote(cluster.blobs)}")
            say(f"  wavegraph submit {shlex.quote(next(iter(graphs)))} --input '{{}}' --wait")
            while True:
                signal.pause()


@contextmanager
def supervised(cluster: EmbeddedCluster) -> Iterator[EmbeddedCluster]:
    """Run the cluster for the block. SIGTERM acts as Ctrl-C, and the command fails if one of the processes dies."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with cluster:
        signal.signal(signal.SIGCHLD, lambda *_: cluster.check())
        try:
            cluster.check()
            yield cluster
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _warn_of(graphs: Iterable[Graph]) -> None:
    for graph in graphs:
        for warning in graph.check():
            say(f"warning: {warning}")


def _run_here(graph: Graph, state: dict[str, Any], signals: dict[str, Any]) -> NoReturn:
    from wavegraph.model.state import ENGINE_KEYS, is_private

    with redirect_stdout(sys.stderr):  # what nodes print is no part of the result
        result = graph.run(state, trace=True, signals=signals)
    show_json({key: value for key, value in result.items() if key in ENGINE_KEYS or not is_private(key)})
    exit_with(result["_status"])
