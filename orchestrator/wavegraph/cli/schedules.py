"""The commands of schedules."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zoneinfo import ZoneInfo

import typer

from wavegraph.cli.connection import on_cluster
from wavegraph.cli.options import AsJson, By, Cursor, NewId, PageSize, Reason, WaitFlag, read_object
from wavegraph.cli.output import clock, say, say_more, show_json, show_table
from wavegraph.cli.results import acknowledge
from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import counted

if TYPE_CHECKING:
    from wavegraph.client import Client, ScheduleSummary

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]
Owner = Annotated[
    str | None, typer.Option("--graph", metavar="NAME", help="Its graph, if it is new or the name is not unique.")
]

_LATE_SECONDS = 5


@on_cluster
def schedules(
    client: Client,
    graph: Annotated[str | None, typer.Option("--graph", metavar="NAME", help="Only this graph's.")] = None,
    limit: PageSize = 50,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List schedules, with their next time and last outcome."""
    page = client.schedules(graph, limit=limit, cursor=cursor)
    if as_json:
        show_json({"schedules": [asdict(each) for each in page], "cursor": page.cursor})
        return
    rows = [
        (each.name, each.graph, _when(each), _state(each), _times(each.next_times[:1]), _outcome(each)) for each in page
    ]
    show_table(("SCHEDULE", "GRAPH", "WHEN", "STATE", "NEXT", "LAST OUTCOME"), rows)
    say_more(page.cursor)


@on_cluster
def schedule(
    client: Client,
    name: Name,
    graph: Owner = None,
    cron: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Make it, or replace its options.")] = None,
    every: Annotated[int | None, typer.Option(metavar="SECONDS", help="The same, in place of --cron.")] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="Default: UTC.")] = None,
    input: Annotated[str | None, typer.Option(metavar="JSON|@FILE|-", help="Of each run.")] = None,
    if_busy: Annotated[Literal["skip", "queue", "replace"] | None, typer.Option(help="Default: skip.")] = None,
    catch_up: Annotated[float | None, typer.Option(metavar="SECONDS", help="Default: an hour.")] = None,
    pause: Annotated[bool, typer.Option("--pause", help="Fire nothing until --resume.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from now.")] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Remove it.")] = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show a schedule. Or make, change, pause, resume or delete it."""
    state = None if input is None else read_object(input, "the input")
    given = {"cron": cron, "every": every, "tz": tz, "input": state, "if_busy": if_busy, "catch_up": catch_up}
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    if pause + resume + delete > 1 or (delete and options):
        raise InvalidInput("give only one of --pause, --resume and --delete, and no options with --delete")
    if options and cron is None and every is None:
        raise InvalidInput("options replace all that the schedule has, so give --cron or --every with them")
    found = client.schedule(name, graph, **options, by=by, reason=reason)
    if delete:
        found.delete(by=by, reason=reason)
        return
    if pause:
        found.pause(by=by, reason=reason)
    if resume:
        found.resume(by=by, reason=reason)
    _show(found.summary(), as_json)


@on_cluster
def trigger(
    client: Client,
    name: Name,
    graph: Owner = None,
    run_id: NewId = None,
    wait: WaitFlag = False,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Submit one more run of a schedule now, and print its id."""
    acknowledge(client.schedule(name, graph).trigger(run_id=run_id, by=by, reason=reason), wait, as_json)


@on_cluster
def backfill(
    client: Client,
    name: Name,
    start: Annotated[str, typer.Argument(metavar="START", help="Such as 2026-03-01T02:00, in the schedule's zone.")],
    end: Annotated[str, typer.Argument(metavar="END", help="It is included. A date alone means that whole day.")],
    graph: Owner = None,
    by: By = None,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Run in turn each time of a schedule in a past period that has not fired."""
    found = client.schedule(name, graph)
    zone = ZoneInfo(found.summary().tz)
    added = found.backfill(_moment(start, zone), _moment(end, zone, time.max), by=by, reason=reason)
    if as_json:
        show_json({"added": added})
    else:
        say(f"{counted(added, 'time')} will run in turn")


def _moment(text: str, zone: ZoneInfo, time_of_day: time = time.min) -> datetime:
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text), time_of_day, zone)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{text!r} is no time such as 2026-03-01, 2026-03-01T02:00 or 2026-03-01T01:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=zone)


def _show(each: ScheduleSummary, as_json: bool) -> None:
    if as_json:
        show_json(asdict(each))
        return
    rows = {
        "schedule": f"{each.name}, {'declared by' if each.declared else 'made at run time for'} {each.graph}",
        "when": f"{_when(each)}; if busy, {each.if_busy}; catches up for {each.catch_up:g} s",
        "state": _state(each),
        "next": _times(each.next_times),
        "last run": each.last_run or "",
        "last outcome": _outcome(each),
        "times": f"{each.fired:,} fired, {each.skipped:,} skipped, {each.missed:,} missed, {each.waiting:,} waiting",
    }
    show_table((), rows.items())


def _when(each: ScheduleSummary) -> str:
    return f"{each.cron} {each.tz}" if each.cron else f"every {each.every} s"


def _state(each: ScheduleSummary) -> str:
    if each.paused:
        return "paused"
    return each.blocked or (f"{each.late:,.0f} s late" if each.late > _LATE_SECONDS else "active")


def _times(moments: list[datetime]) -> str:
    return ", ".join(f"{moment:%Y-%m-%d %H:%M:%S %Z}" for moment in moments)


def _outcome(each: ScheduleSummary) -> str:
    return f"{each.last_outcome.status} at {clock(each.last_outcome.ended)}" if each.last_outcome else ""
