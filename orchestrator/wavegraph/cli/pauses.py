"""The commands that pause and resume graphs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, By, Reason
from wavegraph.cli.output import clock, say, show_json, show_table
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import Client

GraphName = Annotated[str, typer.Argument(metavar="GRAPH", help="The graph's name.")]


@on_cluster
def pause(client: Client, graph: GraphName, by: By = None, reason: Reason = None, as_json: AsJson = False) -> None:
    """Start no more of a graph's nodes. Running ones finish, and submits are still accepted."""
    pause = client.pause(graph, by=by, reason=reason)
    if as_json:
        show_json(pause)
        return
    say(f"{graph!r} was paused at {clock(pause.since)}{pause.phrase}")
    say(f"Deadlines run on, and it has {counted(pause.runs_with_deadline, 'live run')} with one.")


@on_cluster
def resume(client: Client, graph: GraphName, by: By = None, reason: Reason = None, as_json: AsJson = False) -> None:
    """Let a paused graph's backlog go on, in order."""
    resumed = client.resume(graph, by=by, reason=reason)
    if as_json:
        show_json({"resumed": resumed})
    else:
        say(f"{graph!r} goes on" if resumed else f"{graph!r} was not paused")


@on_cluster
def paused(client: Client, as_json: AsJson = False) -> None:
    """List the paused graphs."""
    graphs = client.paused()
    if as_json:
        show_json({"paused": graphs})
        return
    rows = [(each.graph, clock(each.since), each.backlog, each.name, each.reason or "") for each in graphs]
    show_table(("GRAPH", "SINCE", "BACKLOG", "BY", "REASON"), rows)
