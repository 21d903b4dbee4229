"""The commands that retry, cancel and delete many runs, and that watch and stop such an action."""

from __future__ import annotations

import json
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.filters import on_matches
from wavegraph.cli.options import AsJson, By, Reason
from wavegraph.cli.output import Exit, clock, say, show, show_json, show_table
from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import BulkAction, Client
    from wavegraph.model.bulk import BulkKind

_All = Annotated[bool, typer.Option("--all", help="Needed if there is no filter.")]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the count and a sample, and change nothing.")]
_Rate = Annotated[str | None, typer.Option("--rate", metavar="RATE", help="The most runs a second, or as in 500/m.")]
_Id = Annotated[str | None, typer.Option("--id", metavar="ID", help="The action's id. A repeat starts no second one.")]
_Yes = Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")]
_Detach = Annotated[bool, typer.Option("--detach", help="Print the action's id, and do not follow it.")]

_VERBS = {"retry_all": ("Retry", "retried"), "cancel_all": ("Cancel", "cancelled"), "delete_all": ("Delete", "deleted")}
_PROGRESS_SECONDS = 1


def _command(action: BulkKind, option: str, flag: typer.models.OptionInfo, default: bool, summary: str) -> Any:
    """The three commands differ only in one option."""

    def command(
        client: Client,
        filters: dict[str, Any],
        own: bool = default,
        everything: _All = False,
        dry_run: _DryRun = False,
        rate: _Rate = None,
        action_id: _Id = None,
        yes: _Yes = False,
        detach: _Detach = False,
        by: By = None,
        reason: Reason = None,
        as_json: AsJson = False,
    ) -> None:
        from wavegraph.client import bulk, cluster_of
        from wavegraph.client.finding import check_filter

        cluster = cluster_of(client)
        wanted = check_filter(cluster, filters.pop("graph"), filters.pop("status"), filters)
        asked = bulk.Bulk(action, {option: own}, everything, dry_run, _number(rate), by, reason, action_id)
        request = asked.request(cluster, wanted)  # The runs that are confirmed are the runs that are acted on.
        if dry_run:
            return _show_preview(bulk.preview(cluster, request), as_json)
        if request.total and not yes:
            _confirm(f"{_VERBS[action][0]} {counted(request.total, 'run')}?")
        started = bulk.start(cluster, request, action_id)
        if not client.workers().coordinators:
            say("warning: no coordinator is alive, so nothing happens until one starts")
        if not detach:
            return _follow(client, started, as_json)
        return show_json(started) if as_json else show(started.id)

    command.__name__, command.__doc__ = action, summary
    command.__annotations__["own"] = Annotated[bool, flag]
    return on_matches(command)


retry_all = _command(
    "retry_all",
    "fresh",
    typer.Option("--fresh", help="With new idempotency keys and empty journals."),
    False,
    "Retry the failed and stalled runs that match.",
)
cancel_all = _command(
    "cancel_all",
    "undo",
    typer.Option(" /--no-undo", help="Undo nothing, and stop any undoing.", show_default=False),
    True,
    "Cancel the running and paused runs that match.",
)
delete_all = _command(
    "delete_all",
    "force",
    typer.Option("--force", help="Running and paused runs too."),
    False,
    "Delete the ended runs that match.",
)


@on_cluster
def bulk(
    client: Client,
    action_id: Annotated[str | None, typer.Argument(metavar="[ACTION]", help="Default: list them all.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop it.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """List the bulk actions, or follow or stop one."""
    if action_id is None and stop:
        raise InvalidInput("name the action to stop. `wavegraph bulk` lists them.")
    if action_id is None:
        _show_all(client.bulk_actions(), as_json)
    elif stop:
        _show_one(client.stop_bulk_action(action_id, by=by, reason=reason), as_json)
    else:
        _follow(client, client.bulk_action(action_id), as_json)


def _number(rate: str | None) -> float | str | None:
    with suppress(ValueError):
        return rate and float(rate)
    return rate


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise InvalidInput(f"there is no terminal on which to ask: {question} To go ahead, add --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().casefold() not in ("y", "yes"):
        say("Nothing was changed.")
        raise typer.Exit(Exit.NOT_DONE)


def _follow(client: Client, action: BulkAction, as_json: bool) -> None:
    if action.status == "running":
        say(f"It goes on if you leave. To stop it: wavegraph bulk {shlex.quote(action.id)} --stop")
    shown = None
    while action.status == "running":
        if shown != (shown := _progress(action)):
            say(shown)
        action = client.bulk_action(action.id, wait=_PROGRESS_SECONDS)
    _show_one(action, as_json)
    raise typer.Exit(Exit.DONE if action.status == "done" and not action.refused else Exit.NOT_DONE)


def _progress(action: BulkAction) -> str:
    refused = f", {action.refused:,} refused" if action.refused else ""
    return f"{action.acted:,} of {counted(action.total, 'run')} {_VERBS[action.action][1]}{refused}"


def _show_one(action: BulkAction, as_json: bool) -> None:
    if as_json:
        return show_json(action)
    for problem in action.problems:
        say(f"warning: {problem}")
    left = action.total - action.acted - action.refused if action.status == "done" else 0
    return show(f"{action.status}: {_progress(action)}" + (f", {left:,} no longer matched" if left > 0 else ""))


def _show_all(actions: list[BulkAction], as_json: bool) -> None:
    if as_json:
        return show_json({"bulk_actions": actions})
    rows = [(each.id, each.status, _progress(each), clock(each.created), each.name, _filters(each)) for each in actions]
    return show_table(("ACTION", "STATUS", "PROGRESS", "CREATED", "BY", "FILTERS"), rows)


def _filters(action: BulkAction) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in action.filters.items())


def _show_preview(action: BulkAction, as_json: bool) -> None:
    if as_json:
        return show_json(action)
    if action.sample:
        rows = [(run.id, run.graph, run.status, clock(run.created)) for run in action.sample]
        show_table(("RUN", "GRAPH", "STATUS", "CREATED"), rows)
    return show(f"{counted(action.total, 'run')} would be {_VERBS[action.action][1]}")
