"""The command that shows or deletes a series, and the options by which a run joins one or starts later."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, By, Reason
from wavegraph.cli.output import show_json
from wavegraph.exceptions import InvalidInput

if TYPE_CHECKING:
    from wavegraph.client import Client

InSeries = Annotated[str | None, typer.Option("--series", metavar="NAME", help="Wait for a turn in this series.")]
IfBusy = Annotated[
    Literal["queue", "reject", "replace"], typer.Option("--if-busy", help="If the series has a run that has not ended.")
]
StartAt = Annotated[
    str | None, typer.Option("--start-at", metavar="TIME", help="Not before this, such as 2030-01-31T09:00+01:00.")
]


@on_cluster
def series(
    client: Client,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The series' name.")],
    delete: Annotated[bool, typer.Option("--delete", help="Remove its carried state and all its runs.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --delete: even if a run has not ended.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Print the state that a series carries, or delete the series."""
    if force and not delete:
        raise InvalidInput("--force needs --delete")
    if not delete:
        show_json(client.series(name).state())
        return
    client.series(name).delete(force=force, by=by, reason=reason)
    if as_json:
        show_json({"name": name, "deleted": True})


def read_start(text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"--start-at must be a time such as 2030-01-31T09:00+01:00, not {text!r}") from None
