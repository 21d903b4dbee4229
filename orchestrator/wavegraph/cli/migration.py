"""The command that moves runs to the current version, or tells beforehand which runs new code would strand."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.modules import all_graphs
from wavegraph.cli.options import AsJson
from wavegraph.cli.output import Exit, say, show_json, show_table
from wavegraph.exceptions import InvalidInput, UnknownRun
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import Client


@on_cluster
def migrate(
    client: Client,
    run_ids: Annotated[list[str] | None, typer.Argument(metavar="[RUN]...", help="Default: all live runs.")] = None,
    graph: Annotated[str | None, typer.Option("--graph", metavar="NAME", help="Only this graph's runs.")] = None,
    check: Annotated[
        list[str] | None,
        typer.Option("--check", metavar="MODULE", help="Move nothing; judge the runs by this code. May be repeated."),
    ] = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="The runs of pinned graphs too.")] = False,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="To wait for a coordinator.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Move running and paused runs to their graph's current version. Exits 1 if any is stranded."""
    from wavegraph.client import cluster_of, migration
    from wavegraph.graph.builder import program_of
    from wavegraph.values.submission import check_id

    if sum(map(bool, (run_ids, graph is not None, check))) > 1:
        raise InvalidInput("give only one of RUN, --graph and --check. For several modules, repeat --check.")
    cluster = cluster_of(client)
    if check:
        topologies = [program_of(each).topology for each in all_graphs(check).values()]
        if not cluster.catalog.names():
            say("warning: no worker has ever published a graph here. Are the URL and the prefix right?")
        is_whole = not any(":" in target for target in check)
        verdicts = migration.dry_run(cluster, topologies, is_whole=is_whole, unpin=pinned)
    else:
        name = None if graph is None else check_id(graph, "a graph's name")
        ids = [check_id(each, "a run's id") for each in run_ids or ()]
        try:
            verdicts = migration.migrate(cluster, name, ids, unpin=pinned, timeout=timeout)
        except UnknownRun as error:
            raise UnknownRun(f"{error} To check a module, give it after --check.") from None

    verdicts.sort(key=lambda each: (each.graph, each.run_id))
    stranded = [each for each in verdicts if each.obstacles]
    carried = [each for each in verdicts if not each.obstacles]
    if as_json:
        show_json({"carried": list(map(asdict, carried)), "stranded": list(map(asdict, stranded))})
    elif stranded:
        rows = [(each.run_id, each.graph, each.from_version, "; ".join(each.obstacles)) for each in stranded]
        show_table(("STRANDED", "GRAPH", "VERSION", "WHY"), rows)
    for graph_name, warning in dict.fromkeys((each.graph, text) for each in carried for text in each.warnings):
        say(f"warning: in some runs of {graph_name!r}, {warning}")
    moved, left = ("can move", "would be stranded") if check else ("moved", "stayed")
    say(f"{counted(len(carried), 'run')} {moved}, and {len(stranded):,} {left}")
    raise typer.Exit(Exit.NOT_DONE if stranded else Exit.DONE)
