"""The commands that follow a series, and that mint a stream token."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, EventNodes, EventTypes
from wavegraph.cli.output import show, show_json
from wavegraph.exceptions import InvalidInput

if TYPE_CHECKING:
    from wavegraph.client import Client


@on_cluster
def follow(
    client: Client,
    series: Annotated[str, typer.Argument(metavar="SERIES", help="The series' name.")],
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Leave out the events up to this one.")] = None,
    from_run: Annotated[str | None, typer.Option(metavar="RUN", help="Leave out the runs before this one.")] = None,
    types: EventTypes = None,
    nodes: EventNodes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event, with its cursor, as a line.")] = False,
) -> None:
    """Show the trace of each run of a series in turn, until the series is deleted."""
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace(sys.stdout)
    for cursor, event in client.series(series).events(
        after, from_run=from_run, types=types or None, nodes=nodes or None
    ):
        if as_json or types:
            show_json({"cursor": cursor, **event.model_dump()}, indent=None)
        else:
            trace(event)


@on_cluster
def token(
    client: Client,
    run_id: Annotated[str | None, typer.Option("--run", metavar="RUN", help="For this run.")] = None,
    series: Annotated[str | None, typer.Option(metavar="NAME", help="For all runs of this series.")] = None,
    expires_in: Annotated[float, typer.Option(metavar="SECONDS", help="At most 30 days.")] = 3_600,
    node: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Show only this node's stream.")] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="TYPE", help="Show this type of stream data too.")] = None,
    answer: Annotated[list[str] | None, typer.Option(metavar="NODE", help="Allow answering its questions.")] = None,
    approve: Annotated[list[str] | None, typer.Option(metavar="TOOL", help="Allow approving its calls.")] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Allow cancelling.")] = False,
    user: Annotated[str | None, typer.Option(metavar="NAME", help="Who will hold it, for the record.")] = None,
    as_json: AsJson = False,
) -> None:
    """Mint a stream token, with which an end user's browser follows a run or a series."""
    if (run_id is None) == (series is None):
        raise InvalidInput("give either --run or --series")
    minted = (client.series(series or "") if run_id is None else client.get(run_id)).stream_token(
        expires_in=expires_in,
        nodes=node or None,
        data=data or (),
        answer=answer or (),
        approve=approve or (),
        cancel=cancel,
        user=user,
    )
    if as_json:
        show_json({"token": minted})
    else:
        show(minted)
