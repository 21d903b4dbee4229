"""The command that shows the audit log."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, Cursor, PageSize
from wavegraph.cli.output import clock, say_more, show_json, show_table

if TYPE_CHECKING:
    from wavegraph.client import AuditEntry, Client


@on_cluster
def audit(
    client: Client,
    action: Annotated[str | None, typer.Option("--action", metavar="ACTION", help="Such as delete or pause.")] = None,
    graph: Annotated[str | None, typer.Option("--graph", metavar="NAME", help="Only this graph's.")] = None,
    run_id: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Only the entries of this run.")] = None,
    limit: PageSize = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """Show who deleted runs, paused graphs, changed schedules and acted in bulk, newest first."""
    page = client.audit(cast(Any, action), graph=graph, run_id=run_id, limit=limit, cursor=cursor)
    if as_json:
        show_json({"entries": page, "cursor": page.cursor})
        return
    rows = [
        (clock(each.time), each.action, each.graph or "", _who(each), each.reason or "", _what(each)) for each in page
    ]
    show_table(("TIME", "ACTION", "GRAPH", "BY", "REASON", "DETAILS"), rows)
    say_more(page.cursor)


def _who(entry: AuditEntry) -> str:
    return f"{entry.name} (stated)" if entry.by and not entry.verified else entry.name


def _what(entry: AuditEntry) -> str:
    details = {"run": entry.run_id, **entry.details}
    shown = {key: value for key, value in details.items() if value or type(value) is int}  # A count of 0 is news.
    return " ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in shown.items())
