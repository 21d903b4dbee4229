"""The commands that start runs, list them, follow them and stop them."""

from __future__ import annotations

import sys
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from wavegraph.cli.blobs import Files, with_files
from wavegraph.cli.cache import Refresh
from wavegraph.cli.connection import on_cluster, on_run
from wavegraph.cli.filters import on_matches, read_labels
from wavegraph.cli.options import (
    AsJson,
    By,
    Cursor,
    EventNodes,
    EventTypes,
    NewId,
    PageSize,
    Private,
    Reason,
    RunInput,
    WaitFlag,
    read_object,
)
from wavegraph.cli.output import clock, exit_with, say, say_more, show, show_json, show_table
from wavegraph.cli.results import acknowledge, acknowledged
from wavegraph.cli.series import IfBusy, InSeries, StartAt, read_start
from wavegraph.exceptions import ResultTimeout
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import Client, Page, Run, RunSummary
    from wavegraph.model.rows import Usage

_FAILURE_KINDS = ("blocked", "failed", "handled", "exhausted", "stalled", "damaged")


@on_cluster
def submit(
    client: Client,
    graph: Annotated[str, typer.Argument(metavar="GRAPH", help="The name that a worker has published.")],
    input: RunInput = "{}",
    files: Files = None,
    run_id: NewId = None,
    wait: WaitFlag = False,
    deadline: Annotated[float | None, typer.Option(metavar="SECONDS", help="Fail the run after this long.")] = None,
    priority: Annotated[Literal["high", "normal", "low"], typer.Option(help="In the workers' queues.")] = "normal",
    label: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="May be repeated.")] = None,
    series: InSeries = None,
    if_busy: IfBusy = "queue",
    start_at: StartAt = None,
    refresh: Refresh = None,
    as_json: AsJson = False,
) -> None:
    """Start a run, and print its id."""
    state = with_files(read_object(input, "the input"), files, client.put)
    run = client.submit(
        graph,
        state,
        run_id=run_id,
        deadline=deadline,
        priority=priority,
        labels=read_labels(label),
        series=series,
        if_busy=if_busy,
        start_at=read_start(start_at),
        refresh=refresh or (),
    )
    acknowledge(run, wait, as_json)


@on_matches
def runs(
    client: Client, filters: dict[str, Any], limit: PageSize = 50, cursor: Cursor = None, as_json: AsJson = False
) -> None:
    """List runs, newest first."""
    page = client.runs(**filters, limit=limit, cursor=cursor)
    while page.cursor and not page:
        page = client.runs(**filters, limit=limit, cursor=page.cursor)
    _show_runs(page, as_json)


@on_run
def children(run: Run, limit: PageSize = 50, cursor: Cursor = None, as_json: AsJson = False) -> None:
    """List the runs that a run has called or spawned, newest first."""
    _show_runs(run.children(limit=limit, cursor=cursor), as_json)


def _show_runs(page: Page[RunSummary], as_json: bool) -> None:
    if as_json:
        show_json({"runs": [asdict(run) for run in page], "cursor": page.cursor})
        return
    rows = [(run.id, run.graph, run.status, clock(run.created), run.blocked or "") for run in page]
    show_table(("RUN", "GRAPH", "STATUS", "CREATED", "BLOCKED" if any(run.blocked for run in page) else ""), rows)
    say_more(page.cursor)


@on_run
def watch(
    run: Run,
    after: Annotated[int, typer.Option(metavar="SEQ", help="Leave out the events up to this one.")] = 0,
    types: EventTypes = None,
    nodes: EventNodes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    """Show a run's trace from the start, and follow it until it ends or pauses."""
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace(sys.stdout)
    for event in run.events(after, types=types or None, nodes=nodes or None):
        if as_json or types:  # The trace has no line for some types.
            show_json(event.model_dump(), indent=None)
        else:
            trace(event)
    exit_with(run.status())


@on_run
def retry(
    run: Run,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also this node, whose failure was handled. May be repeated."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="With new idempotency keys and empty journals.")] = False,
    private: Private = "{}",
    by: By = None,
    reason: Reason = None,
    wait: WaitFlag = False,
    as_json: AsJson = False,
) -> None:
    """Give an ended run's failed nodes another turn."""
    from wavegraph.client.run import perform
    from wavegraph.operations import RetryRun

    with acknowledged(run, wait, as_json):
        request = RetryRun(node or (), fresh, read_object(private, "--private"), by=by, reason=reason)
        if not perform(run, request).accepted:
            say(f"run {run.id!r} is done, so there is nothing to retry")


@on_run
def cancel(
    run: Run,
    no_undo: Annotated[bool, typer.Option("--no-undo", help="Undo nothing, and stop any undoing.")] = False,
    by: By = None,
    reason: Reason = None,
    wait: WaitFlag = False,
    as_json: AsJson = False,
) -> None:
    """Stop a run, and undo the nodes that have an undo. `retry` revives it."""
    with acknowledged(run, wait, as_json):
        if not run.cancel(undo=not no_undo, by=by, reason=reason):
            say(f"run {run.id!r} had ended already, as {run.status()}")


@on_run
def delete(
    run: Run,
    force: Annotated[bool, typer.Option("--force", help="Even if it is running or paused.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Remove all of a run from Redis."""
    run.delete(force=force, by=by, reason=reason)
    if as_json:
        show_json({"id": run.id, "deleted": True})


@on_run
def status(run: Run, as_json: AsJson = False) -> None:
    """Show where a run is, with its errors and their tracebacks. With --json, also its result."""
    from wavegraph.client.run import RESULT_ERRORS
    from wavegraph.model.rows import Usage
    from wavegraph.values.encryption import skipping_damage

    summary, explanation = run.summary(), run.explain()
    failures = [finding for finding in explanation.findings if finding.kind in _FAILURE_KINDS]
    usage = {}
    with skipping_damage():  # The findings report damage. Without the run's key, there is only that error to show.
        usage = run.usage()
    total = sum(usage.values(), Usage())
    if as_json:
        result = None
        with suppress(ResultTimeout, *RESULT_ERRORS):  # The findings report these.
            result = None if summary.status == "running" else run.result(timeout=0)
        progress = {"version": explanation.version, "waves": explanation.wave, "setbacks": failures, "result": result}
        show_json(asdict(summary) | progress | {"usage": {"total": total, "nodes": usage} if usage else None})
        return
    facts = {
        "run": summary.id,
        "graph": f"{summary.graph} (version {explanation.version or 'unknown'})",
        "status": summary.status,
        "since": clock(summary.changed),
        "waves": explanation.wave,
    }
    if summary.parent:
        facts["parent"] = summary.parent
    if summary.labels:
        facts["labels"] = " ".join(f"{name}={value}" for name, value in summary.labels.items())
    if summary.series:
        facts["series"] = summary.series
    show_table((), facts.items())
    if usage:
        show("")
        show_table((), [*((node, _spent(each)) for node, each in usage.items()), ("total", _spent(total))])
    for finding in failures:
        show(f"\n{finding}")


def _spent(usage: Usage) -> str:
    calls = f"{counted(usage.model_calls, 'model call')}, {counted(usage.tool_calls, 'tool call')}"
    return f"{calls}, {counted(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out"
