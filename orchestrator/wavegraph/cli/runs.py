"""The commands that start runs, list them, follow them and stop them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn, cast

import typer

from wavegraph.cli.options import (
    AsJson,
    Cursor,
    NewId,
    PageSize,
    Prefix,
    Private,
    RunId,
    RunInput,
    Url,
    Wait,
    connect,
    read_object,
)
from wavegraph.cli.output import clock, leave, say, say_more, show, show_json, show_table
from wavegraph.exceptions import DamagedRecord, InvalidInput, ResultTimeout, StateCollision

if TYPE_CHECKING:
    from wavegraph.client import Run
    from wavegraph.model.rows import Usage

_SETBACKS = ("blocked", "failed", "handled", "exhausted", "stalled", "damaged")


def submit(
    graph: Annotated[str, typer.Argument(help="The name that a worker has published.")],
    input: RunInput = "{}",
    run_id: NewId = None,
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
    acknowledge(run, wait, as_json)


def runs(
    graph: Annotated[str | None, typer.Option("--graph", metavar="NAME")] = None,
    status: Annotated[str | None, typer.Option("--status", metavar="STATUS")] = None,
    limit: PageSize = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """List runs, newest first."""
    page = connect(url, prefix).runs(graph, cast(Any, status), limit=limit, cursor=cursor)
    if as_json:
        show_json({"runs": [asdict(run) for run in page], "cursor": page.cursor})
        return
    rows = [(run.id, run.graph, run.status, clock(run.created), run.blocked or "") for run in page]
    show_table(("RUN", "GRAPH", "STATUS", "CREATED", "BLOCKED" if any(run.blocked for run in page) else ""), rows)
    say_more(page.cursor)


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
    private: Private = "{}",
    wait: Wait = False,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Give an ended run's failed nodes another turn."""
    run = connect(url, prefix).get(run_id)
    seen = run.summary().seq
    is_done = run.status() == "done" and not node
    run.retry(node or (), fresh=fresh, private=read_object(private, "--private"))
    if is_done:
        say(f"run {run_id!r} is done, so there is nothing to retry")
    acknowledge(run, wait, as_json, after=seen)


def cancel(run_id: RunId, wait: Wait = False, as_json: AsJson = False, url: Url = None, prefix: Prefix = None) -> None:
    """Stop a run. Finished work stands, and `retry` goes on from there."""
    run = connect(url, prefix).get(run_id)
    seen = run.summary().seq
    if not run.cancel():
        say(f"run {run_id!r} had ended already, as {run.status()}")
    acknowledge(run, wait, as_json, after=seen)


def delete(
    run_id: RunId,
    force: Annotated[bool, typer.Option("--force", help="Even if it is running or paused.")] = False,
    as_json: AsJson = False,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Remove all of a run from Redis."""
    connect(url, prefix).get(run_id).delete(force=force)
    if as_json:
        show_json({"id": run_id, "deleted": True})


def status(run_id: RunId, as_json: AsJson = False, url: Url = None, prefix: Prefix = None) -> None:
    """Show where a run is, with its errors and their tracebacks. With --json, also its result."""
    from wavegraph.model.rows import Usage

    run = connect(url, prefix).get(run_id)
    summary, explanation = run.summary(), run.explain()
    setbacks = [finding for finding in explanation.findings if finding.kind in _SETBACKS]
    usage = run.usage() if explanation.version else {}
    total = sum(usage.values(), Usage())
    if as_json:
        result = None
        with suppress(ResultTimeout, StateCollision, InvalidInput, DamagedRecord):  # the setbacks tell of these
            result = None if summary.status == "running" else run.result(timeout=0)
        progress = {"version": explanation.version, "waves": explanation.wave, "setbacks": setbacks, "result": result}
        show_json(asdict(summary) | progress | {"usage": {"total": total, "nodes": usage} if usage else None})
        return
    facts = {
        "run": summary.id,
        "graph": f"{summary.graph} (version {explanation.version or 'unknown'})",
        "status": summary.status,
        "since": clock(summary.changed),
        "waves": explanation.wave,
    }
    show_table((), facts.items())
    if usage:
        show("")
        show_table((), [*((node, _spent(each)) for node, each in usage.items()), ("total", _spent(total))])
    for finding in setbacks:
        show(f"\n{finding}")


def follow(run: Run, after: int = 0) -> NoReturn:
    """Trace the run on stderr, print its result, and exit as it ended."""
    from wavegraph.observe.console import ConsoleTrace

    trace = ConsoleTrace()
    for event in run.events(after):
        trace(event)
    result = run.result()
    show_json(result)
    leave(result["_status"])


def acknowledge(run: Run, wait: bool, as_json: bool, after: int = 0) -> None:
    if wait:
        follow(run, after)
    elif as_json:
        show_json(asdict(run.summary()))
    else:
        show_table((), [[run.id]])


def _spent(usage: Usage) -> str:
    from wavegraph.client.wording import counted

    calls = f"{counted(usage.model_calls, 'model call')}, {counted(usage.tool_calls, 'tool call')}"
    return f"{calls}, {counted(usage.input_tokens, 'token')} in, {usage.output_tokens:,} out"
