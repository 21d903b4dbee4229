"""The command that shows what a graph will do."""

from __future__ import annotations

import csv
import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.modules import one_graph
from wavegraph.cli.options import AsJson
from wavegraph.cli.output import Exit, say, show, show_json
from wavegraph.exceptions import GraphError, InvalidInput
from wavegraph.model.text import did_you_mean

if TYPE_CHECKING:
    from wavegraph.graph import Graph
    from wavegraph.model.topology import Topology

_TEXT_SUFFIXES = (".txt", ".md", ".mmd", ".mermaid")


def plan(
    source: Annotated[
        str, typer.Argument(metavar="FILE|MODULE:GRAPH|-", help="An edge list, a Mermaid diagram or a Python graph.")
    ],
    route: Annotated[
        list[str] | None,
        typer.Option("--route", metavar="NODE=LABEL,…", help="A router's labels by visit; a+b is both."),
    ] = None,
    time: Annotated[list[str] | None, typer.Option("--time", metavar="NODE=SECONDS", help="A node's duration.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if there is a warning.")] = False,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Draw the graph as a flowchart instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the waves that a graph will take, without running any node."""
    from wavegraph import plan as plans
    from wavegraph.graph.builder import plan_of
    from wavegraph.model.topology import Topology

    if mermaid and as_json:
        raise InvalidInput("--mermaid and --json cannot both have stdout. Choose one.")
    routes, seconds = _routes(route or []), _seconds(time or [])
    graph = _load(source)
    made = plans.make_plan(graph, routes, seconds) if isinstance(graph, Topology) else plan_of(graph, routes, seconds)
    if as_json:
        show_json(plans.as_json(made))
    else:
        show(plans.to_mermaid(made.graph).rstrip() if mermaid else plans.as_text(made))
    for hazard in made.warnings:
        say(f"warning: {hazard.message}")
    if isinstance(graph, Topology) and any(hazard.kind in ("stall", "stale") for hazard in made.warnings):
        say('In a text, a comment sets a join: `# wavegraph NODE: {"join": "settled"}`, or with %% in Mermaid.')
    if strict and made.warnings:
        raise typer.Exit(Exit.NOT_DONE)


def _load(source: str) -> Topology | Graph:
    """The topology that a text describes, or the graph that a module defines."""
    from wavegraph.plan import read_topology

    path = Path(source)
    try:
        if source == "-":
            source, data = "stdin", sys.stdin.buffer.read()
        elif path.suffix != ".py" and path.exists() and not path.is_dir():
            data = path.read_bytes()
        elif path.suffix in _TEXT_SUFFIXES:
            neighbours = (str(path.with_name(each.name)) for each in path.parent.glob("*"))
            raise InvalidInput(f"there is no file {source}.{did_you_mean(source, neighbours)}")
        else:
            return one_graph(source)
    except OSError as error:
        raise InvalidInput(f"cannot read {source}: {error.strerror}") from None
    try:
        return read_topology(data.decode(json.detect_encoding(data)), note=say)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{source}: line {line} is not UTF-8. Save it as UTF-8.") from None
    except GraphError as error:
        raise GraphError(f"{source}: {error}") from None


def _routes(arguments: list[str]) -> dict[str, list[str]]:
    routes: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, labels = argument.partition("=")
        if not labels.strip() or not labels.isprintable():
            raise InvalidInput(f"--route takes a node and its labels, as in review=fail,pass, not {argument!r}")
        routes.setdefault(name.strip(), []).extend(next(csv.reader([labels.strip()], skipinitialspace=True)))
    return routes


def _seconds(arguments: list[str]) -> dict[str, float]:
    seconds = {}
    for argument in arguments:
        for part in re.split(r"(?<=[\ds]),(?=[^,=]*[^\d,=][^=]*=)", argument):
            name, equals, number = part.rpartition("=")
            if not equals or not re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*s?\s*", number):
                raise InvalidInput(f"--time takes a node and its seconds, as in write=49 or write=0.5, not {part!r}")
            seconds[name.strip()] = float(number.strip().removesuffix("s"))
    return seconds
