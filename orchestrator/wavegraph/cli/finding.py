"""The commands that count runs and group their failures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wavegraph.cli.filters import on_matches
from wavegraph.cli.options import AsJson
from wavegraph.cli.output import clock, show, show_json, show_table
from wavegraph.model.text import storable

if TYPE_CHECKING:
    from wavegraph.client import Client

_LONGEST_MESSAGE = 60


@on_matches
def count(client: Client, filters: dict[str, Any], as_json: AsJson = False) -> None:
    """Count runs."""
    number = client.count(**filters)
    if as_json:
        show_json({"count": number})
    else:
        show(str(number))


@on_matches
def failures(client: Client, filters: dict[str, Any], as_json: AsJson = False) -> None:
    """Group the failed runs by graph, node and type of error."""
    groups = client.failures(**filters)
    if as_json:
        show_json({"failures": groups})
        return
    rows = []
    for each in groups:
        example = each.example, storable(each.message.removeprefix(f"{each.error}: "), _LONGEST_MESSAGE)
        times = clock(each.first), clock(each.last)
        rows.append((each.id, f"{each.count:,}", each.graph, each.node, each.error, *times, *example))
    show_table(("GROUP", "RUNS", "GRAPH", "NODE", "ERROR", "FIRST", "LAST", "EXAMPLE", "MESSAGE"), rows)
