"""The command that a container's health check runs."""

from __future__ import annotations

from typing import Annotated, Literal

import typer

from wavegraph.cli.options import Prefix, Url, connect
from wavegraph.cli.output import Exit, say, show


def health(
    role: Annotated[Literal["coordinator", "worker"], typer.Argument(metavar="coordinator|worker")],
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Exit with 0 if a coordinator or a worker on this host has beaten within its lease."""
    from wavegraph.embedded.presence import beating_here

    if role not in beating_here(connect(url, prefix)._cluster.members).values():
        say(f"no {role} on this host is beating")
        raise typer.Exit(Exit.NOT_DONE)
    show(f"a {role} on this host is beating")
