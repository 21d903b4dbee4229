"""The options that choose runs, which the commands that list, count and act on many runs share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, Concatenate

import typer

import wavegraph
from wavegraph.cli.connection import WHERE, Command, declared, own_parameters
from wavegraph.cli.options import as_typed

if TYPE_CHECKING:
    from wavegraph.client import Client


def _option(name: str, metavar: str, help: str, kind: object = str | None) -> Parameter:
    option = typer.Option(f"--{name}", metavar=metavar, help=help)
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, option], default=None)


_FILTERS = [
    _option("graph", "NAME", "Only this graph's."),
    _option("status", "STATUS", "Only those with this status."),
    _option("label", "NAME=VALUE", "Only those with this label. May be repeated.", list[str] | None),
    _option("since", "TIME", "Submitted then or later: 2026-03-01T09:00Z, or how long ago: 90m."),
    _option("until", "TIME", "Submitted before then."),
    _option("search", "TEXT", "Part of the id."),
    _option("failure", "GROUP", "The id of a group that `failures` lists."),
    _option("series", "NAME", "Only this series'."),
]


def on_matches(command: Callable[Concatenate[Client, dict[str, Any], ...], None]) -> Command:
    """The filters, `--url` and `--prefix` take the place of its first two parameters."""

    @wraps(command)
    def call(url: str | None, prefix: str | None, **own: Any) -> None:
        from wavegraph.client.finding import parse_time

        filters = {each.name: own.pop(each.name) for each in _FILTERS}
        filters["labels"] = read_labels(filters.pop("label"))
        filters["search"] = filters["search"] and as_typed(filters["search"])
        filters |= {name: parse_time(filters[name], f"--{name}") for name in ("since", "until")}
        command(wavegraph.Client(url, prefix=prefix), filters, **own)

    return declared(call, [*_FILTERS, *own_parameters(command)[1:], *WHERE])


def read_labels(words: list[str] | None) -> dict[str, str]:
    from wavegraph.values.labels import parse_labels

    return parse_labels([as_typed(word) for word in words or ()])
