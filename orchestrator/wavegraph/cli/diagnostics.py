"""The commands that explain a run and check the cluster. They change nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

import typer

from wavegraph.cli.connection import on_cluster, on_run
from wavegraph.cli.options import AsJson
from wavegraph.cli.output import Exit, say, show, show_json, show_table
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import Client, Run


@on_run
def explain(run: Run, as_json: AsJson = False) -> None:
    """Say what a run is waiting for, or what went wrong, and what to do."""
    explanation = run.explain()
    if as_json:
        show_json(explanation)
    else:
        show(str(explanation))


@on_cluster
def overview(client: Client, as_json: AsJson = False) -> None:
    """Count each graph's runs by status, and name the oldest that is running and that is paused."""
    graphs = client.overview()
    if as_json:
        show_json({"graphs": graphs})
        return
    rows = []
    for each in graphs:
        oldest = [run.id if run else "" for run in (each.oldest_running, each.oldest_paused)]
        rows.append((each.graph, *(f"{runs:,}" for runs in each.counts.values()), *oldest))
    statuses = [status.upper() for each in graphs[:1] for status in each.counts]
    show_table(("GRAPH", *statuses, "OLDEST RUNNING", "OLDEST PAUSED"), rows)
    if any(each.lacks_archived for each in graphs):
        say("The archive does not answer, so archived runs are not counted. `wavegraph doctor` says more.")


@on_cluster
def workers(client: Client, as_json: AsJson = False) -> None:
    """Show each worker's graphs and load, and what waits in each queue."""
    from wavegraph.client.phrases import duration

    fleet = client.workers()
    if as_json:
        show_json(fleet)
        return
    rows = []
    for worker in fleet.workers:
        graphs = [f"{name}@{version}" for name, version in worker.graphs.items()] or ["(draining)"]
        rows.append((worker.id, worker.pool, f"{worker.busy}/{worker.slots}", ",".join(worker.queues), graphs[0]))
        rows += [("", "", "", "", graph) for graph in graphs[1:]]
    show_table(("WORKER", "POOL", "BUSY", "QUEUES", "GRAPHS"), rows)
    show("")
    waits = ["" if each.oldest_wait is None else duration(each.oldest_wait) for each in fleet.queues]
    show_table(
        ("GRAPH", "QUEUE", "WORKERS", "DEPTH", "OLDEST WAIT"),
        [
            (f"{each.graph}@{each.version}", each.name, each.workers, each.depth, wait)
            for each, wait in zip(fleet.queues, waits, strict=True)
        ],
    )
    say(f"{counted(len(fleet.workers), 'worker')} and {counted(len(fleet.coordinators), 'coordinator')} are alive.")


@on_cluster
def doctor(client: Client, as_json: AsJson = False) -> None:
    """Check Redis's settings, and that coordinators and workers are there. Exits with 1 if there is a problem."""
    checks = client.doctor()
    if as_json:
        show_json({"checks": checks})
    else:
        show_table((), [(check.verdict, check.name, f"{check.text} {check.remedy}") for check in checks])
    if any(check.verdict == "problem" for check in checks):
        raise typer.Exit(Exit.NOT_DONE)
