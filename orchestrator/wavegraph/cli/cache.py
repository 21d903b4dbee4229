"""The command that clears the cache, and the option that refreshes it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, By, Reason
from wavegraph.cli.output import say, show_json
from wavegraph.cli.pauses import GraphName

if TYPE_CHECKING:
    from wavegraph.client import Client

Refresh = Annotated[
    list[str] | None, typer.Option(metavar="NODE", help="A cached node that is to compute anew. May be repeated.")
]


@on_cluster
def clear_cache(
    client: Client,
    graph: GraphName,
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="As outer/inner. Default: all.")] = None,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Forget the cached outputs of a graph's nodes."""
    cleared = client.clear_cache(graph, node, by=by, reason=reason)
    if as_json:
        show_json({"cleared": cleared})
    else:
        say(f"cleared {cleared:,} {'entry' if cleared == 1 else 'entries'} of {graph!r}")
