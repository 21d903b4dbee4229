"""Checks the options of a schedule, and works out its times."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count, takewhile
from typing import get_args
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from wavegraph.exceptions import InvalidInput
from wavegraph.model.facts import Submitted
from wavegraph.model.formats import SCHEDULES
from wavegraph.model.schedules import Overlap, ScheduleRow, ScheduleSpec, Timing, ZonedTime, series_of
from wavegraph.model.text import did_you_mean, listing
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record
from wavegraph.values.submission import MAP_WINDOW, Input, check_id, is_number, new_run

_LONGEST_SECONDS = 366 * 86_400
_LARGEST_INPUT = 64 * 1_024  # The row is written anew at each firing.
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def times(timing: Timing, after: int, until: float = math.inf) -> Iterator[int]:
    """The times in that period, in order. Those of `every` are its multiples, so they depend on no start."""
    if timing.every:
        found: Iterator[int] = count(after - after % timing.every + timing.every, timing.every)
    else:
        assert timing.cron
        matches = CronSim(_NICKNAMES.get(timing.cron, timing.cron), ZonedTime(after, timing.tz).as_datetime())
        # From within an hour that the clocks repeat, cronsim may first give a time in the earlier of the two.
        found = (time for match in matches if (time := int(match.timestamp())) > after)
    return takewhile(lambda time: time <= until, found)


def check_schedule(
    graph: str, name: str, cron: str | None, every: object, tz: str, if_busy: Overlap, catch_up: object
) -> ScheduleSpec:
    """Check all but the input, which `with_input` adds."""
    check_id(run_id_at(series_of(graph, check_id(name, "a schedule's name")), 0), "the id of a schedule's run")
    if (cron is None) == (every is None):
        raise InvalidInput("a schedule needs either cron or every, and not both")
    if if_busy not in get_args(Overlap):
        raise InvalidInput(f"a schedule's if_busy is one of {listing(get_args(Overlap))}, not {if_busy!r}")
    _check_zone(tz)
    timing = Timing(None, _check_every(every), tz) if cron is None else _check_cron(cron, tz)
    return ScheduleSpec(name, timing, if_busy, _seconds(catch_up, "catch_up", 0))


def with_input(spec: ScheduleSpec, input: object, topology: Topology) -> ScheduleSpec:
    given = Input.of(input, topology)
    if given.private:
        raise InvalidInput(f"a schedule's input is stored and shown, so it cannot hold {listing(given.private)}")
    if (size := sum(len(f"{key}{text}".encode()) for key, text in given.public.items())) > _LARGEST_INPUT:
        raise InvalidInput(f"a schedule's input may have {_LARGEST_INPUT:,} bytes of JSON, and this has {size:,}")
    new_run(topology, given, None, window=MAP_WINDOW, series=spec.name)  # It checks the input as a submit would.
    return replace(spec, input=dict(sorted(given.public.items())))


def zoned(moment: object) -> ZonedTime:
    if not isinstance(moment, datetime) or not (moment.tzinfo is UTC or isinstance(moment.tzinfo, ZoneInfo)):
        raise InvalidInput(f"scheduled_for must be a datetime in UTC or in a ZoneInfo, not {moment!r}")
    return ZonedTime(int(moment.timestamp()), str(moment.tzinfo))


def run_id_at(series: str, time: int) -> str:
    return f"{series}:{datetime.fromtimestamp(time, UTC):%Y-%m-%dT%H:%M:%SZ}"


def scheduled_run(row: ScheduleRow, topology: Topology, time: int, run_id: str) -> tuple[Record, Submitted]:
    """If a deploy has made the input invalid, it is the run that fails, where people will see it."""
    given = Input(row.spec.input, {})
    record, fact = new_run(topology, given, run_id, window=MAP_WINDOW, checks_early=False, series=row.series)
    record.run.scheduled_for = ZonedTime(time, row.spec.timing.tz)
    record.run.features.append(SCHEDULES)
    return record, fact


def _check_cron(cron: object, tz: str) -> Timing:
    if not isinstance(cron, str):
        raise InvalidInput(f"cron must be a string such as '0 2 * * *', not {cron!r}")
    fields = check_id(cron, "cron").split()
    timing = Timing(" ".join(fields), None, tz)
    if len(fields) != 5 and timing.cron not in _NICKNAMES:
        raise InvalidInput(
            f"the cron expression {cron!r} must have five fields: minute, hour, day of the month, month and day of "
            f"the week. Or it is one of {listing(_NICKNAMES)}."
        )
    try:
        first = next(times(timing, int(datetime.now(UTC).timestamp())), None)
    except CronSimError as error:
        raise InvalidInput(f"the cron expression {cron!r} is invalid or never fires: {str(error).lower()}") from None
    except (AssertionError, TypeError):  # from a step after "#" or "L", which cronsim does not check for
        raise InvalidInput(f"the cron expression {cron!r} is invalid") from None
    if first is None:
        raise InvalidInput(f"the cron expression {cron!r} never fires")
    return timing


def _check_every(every: object) -> int:
    seconds = _seconds(every, "every", 1)
    if not seconds.is_integer():
        raise InvalidInput(f"every must be a whole number of seconds, not {every!r}")
    return int(seconds)


def _check_zone(tz: object) -> None:
    name = check_id(tz, "tz")
    if name == "localtime":
        raise InvalidInput("the time zone 'localtime' differs from machine to machine. Name one, as 'Europe/Berlin'.")
    try:
        ZoneInfo(name)
    except (LookupError, OSError, ValueError, TypeError, ImportError):  # The name is looked up as a path and a module.
        is_abbreviation = name.isalpha() and name.isupper()  # The nearest name to 'CEST' is 'EST', six hours away.
        hint = (
            did_you_mean(name, () if is_abbreviation else available_timezones())
            or " Zones have names such as 'Europe/Berlin'."
        )
        raise InvalidInput(f"there is no time zone {name!r}.{hint}") from None


def _seconds(value: object, name: str, least: int) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not is_number(seconds, least, _LONGEST_SECONDS):
        raise InvalidInput(f"{name} must be a timedelta or a number of seconds, from {least} to a year, not {value!r}")
    return float(seconds)
