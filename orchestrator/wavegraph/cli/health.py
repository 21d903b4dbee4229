"""The command that a container's health check runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from wavegraph.cli.connecting import on_cluster
from wavegraph.cli.output import Exit, say, show

if TYPE_CHECKING:
    from wavegraph.client import Client


@on_cluster
def health(
    client: Client, role: Annotated[Literal["coordinator", "worker"], typer.Argument(metavar="coordinator|worker")]
) -> None:
    """Exit with 0 if a coordinator or a worker on this host has beaten within its lease."""
    from wavegraph.embedded.presence import beating_here

    if role not in beating_here(client).values():
        say(f"no {role} on this host is beating")
        raise typer.Exit(Exit.NOT_DONE)
    show(f"a {role} on this host is beating")
