"""The demo: a real run that loses its only coordinator."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.local import supervised
from wavegraph.cli.output import Exit, exit_with, say, show, show_table

if TYPE_CHECKING:
    from wavegraph.client import Run
    from wavegraph.embedded.cluster import EmbeddedCluster


def demo(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="Default: part of the standard library.")
    ] = None,
) -> None:
    """Survey a tree of Python source on a local cluster, and kill its only coordinator in mid-run."""
    from wavegraph.embedded.cluster import EmbeddedCluster
    from wavegraph.embedded.demo import graph
    from wavegraph.embedded.demo.sources import find_sources

    sources = find_sources(folder)
    say("Starting a Redis server, a coordinator and a Celery worker, each a process of its own.")
    # A worker imports from its current folder first, and the user's may hold any name.
    cluster = EmbeddedCluster([graph.__name__], cwd=Path("/"), quiet=True)
    with supervised(cluster):
        gate = cluster.folder / "gate"
        gate.touch()
        run = cluster.client.submit(graph.survey.name, sources | {"gate": str(gate)})
        _trace_and_kill_coordinator(run, cluster, gate)
        result = run.result()
        if result["_status"] != "done":
            exit_with(result["_status"])
        show("\n".join(["", *result["report"], ""]))
        _show_audit(run)


def _trace_and_kill_coordinator(run: Run, cluster: EmbeddedCluster, gate: Path) -> None:
    from wavegraph.model.events import NodeStreamEvent
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace()
    for event in run.events():
        trace(event)
        if isinstance(event, NodeStreamEvent) and event.data["held"] and gate.exists():
            [coordinator] = cluster.processes("coordinator")
            coordinator.kill()
            gate.unlink()
            trace.note(f"SIGKILL to the only coordinator (pid {coordinator.pid}), in the middle of {event.node!r}")
            trace.note(f"a new coordinator (pid {cluster.add('coordinator').pid}) takes the run up from Redis")


def _show_audit(run: Run) -> None:
    from wavegraph.embedded.demo.audit import tally

    events = list(run.events())
    tallies = tally(events)
    show(f"The run's own record, {len(events)} events read back from Redis:")
    show_table(("NODE", "WORK", "STARTS", "RESULTS"), [(node, *each.row()) for node, each in tallies.items()])
    if repeated := [node for node, each in tallies.items() if not each.is_once_each]:
        show(f"Some work started more than once, in: {', '.join(repeated)}.")
        raise typer.Exit(Exit.NOT_DONE)
    show("The coordinator was killed in mid-run, and no visit ran twice.")
