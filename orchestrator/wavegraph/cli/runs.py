"""The commands that start runs, list them and follow them."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, cast

import typer

from wavegraph.cli.options import AsJson, Prefix, RunId, RunInput, Url, Wait, connect, read_object
from wavegraph.cli.output import leave, say, show, show_json, show_table

if TYPE_CHECKING:
    from wavegraph.client import Run


def submit(
    graph: Annotated[str, typer.Argument(help="The name that a worker has published.")],
    input: RunInput = "{}",
    run_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Makes the submit safe to repeat.")] = None,
    wait: Wait = False,
    deadline: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail the run after this long.")] = None,
    priority: Literal["high", "normal", "low"] = "normal",
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Start a run, and print its id."""
    state = read_object(input, "the input")
    run = connect(url, prefix).submit(graph, state, run_id=run_id, deadline=deadline, priority=priority)
    _acknowledge(run, wait, as_json)


def runs(
    graph: Annotated[str | None, typer.Option("--graph", metavar="NAME")] = None,
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS")] = None,
    limit: Annotated[int, typer.Option(metavar="N")] = 50,
    cursor: Annotated[str | None, typer.Option("--cursor", metavar="CURSOR", help="From the page before.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """List runs, newest first."""
    page = connect(url, prefix).runs(graph, cast(Any, status), limit=limit, cursor=cursor)
    if as_json:
        show_json({"runs": [asdict(run) for run in page], "cursor": page.cursor})
        return
    rows = [(run.id, run.graph, run.status, f"{run.created:%Y-%m-%d %H:%M:%S}Z") for run in page]
    show_table(("RUN", "GRAPH", "STATUS", "CREATED"), rows)
    if page.cursor:
        say(f"There are more: add --cursor {page.cursor}")


def watch(
    run_id: RunId,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Leave out the events up to this one.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Show a run's trace from the start, and follow it until it ends or pauses."""
    import sys

    from wavegraph.observe.console import ConsoleTrace

    run, trace = connect(url, prefix).get(run_id), ConsoleTrace(sys.stdout)
    for event in run.events(after):
        if as_json:
            show_json(event.model_dump(), indent=None)
        else:
            trace(event)
    leave(run.status())


def retry(
    run_id: RunId,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also this node, whose failure was handled. May be repeated."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="With new idempotency keys and empty journals.")] = False,
    private: Annotated[str, typer.Option(metavar="JSON|@FILE|-", help="The private keys, again.")] = "{}",
    wait: Wait = False,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Give an ended run's failed nodes another turn."""
    run = connect(url, prefix).get(run_id)
    seen = run._progress().seq
    if run.status() == "done" and not node:
        say(f"run {run_id!r} is done, so there is nothing to retry")
    run.retry(node or (), fresh=fresh, private=read_object(private, "--private"))
    _acknowledge(run, wait, as_json, after=seen)


def status(run_id: RunId, as_json: AsJson = False, url: Url = None, prefix: Prefix = None) -> None:
    """Show where a run is, with its errors and their tracebacks. With --json, also its result."""
    run = connect(url, prefix).get(run_id)
    summary, progress = run.summary(), run._progress()
    if as_json:
        has_result = summary.status != "running" and progress.has_result
        fields = {name: getattr(progress, name) for name in ("version", "waves", "errors", "tracebacks", "stalls")}
        show_json(asdict(summary) | fields | {"result": run.result() if has_result else None})
        return
    show(f"run     {summary.id}\ngraph   {summary.graph} (version {progress.version})\nstatus  {summary.status}")
    show(f"since   {summary.changed:%Y-%m-%d %H:%M:%S}Z\nwaves   {progress.waves}")
    for node, phase in progress.unfinished.items():
        show(f"  {node}: {phase}")
    for node, error in progress.errors.items():
        show(f"\n{node}: {error}\n{progress.tracebacks.get(node, '')}".rstrip())
    for stall in progress.stalls:
        show(f"\n{stall}")


def follow(run: Run, after: int = 0) -> NoReturn:
    """Trace the run on stderr, print its result, and exit as it ended."""
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace()
    for event in run.events(after):
        trace(event)
    result = run.result()
    show_json(result)
    leave(result["_status"])


def _acknowledge(run: Run, wait: bool, as_json: bool, after: int = 0) -> None:
    if wait:
        follow(run, after)
    elif as_json:
        show_json(asdict(run.summary()))
    else:
        show(run.id)
