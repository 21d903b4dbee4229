"""A schedule's times, and what is refused when it is declared."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from wavegraph import START, Graph, GraphError, InvalidInput
from wavegraph.graph.builder import program_of
from wavegraph.model.schedules import Timing, ZonedTime
from wavegraph.testing import crash_test, run_graph
from wavegraph.values.schedules import times


def graph(**options):
    return Graph("g", **options).node("a", lambda state, ctx: {"at": str(ctx.scheduled_for)}).edge(START, "a")


def after(start, cron, count, tz="Europe/Berlin"):
    found = islice(times(Timing(cron, tz=tz), int(datetime.fromisoformat(start).timestamp())), count)
    return [f"{ZonedTime(time, tz).as_datetime():%d %H:%M%z}" for time in found]


def test_a_daily_job_runs_once_on_the_days_when_the_clocks_change():
    assert after("2026-03-28T12:00Z", "30 2 * * *", 2) == ["29 03:00+0200", "30 02:30+0200"]
    assert after("2026-10-24T12:00Z", "30 2 * * *", 2) == ["25 02:30+0200", "26 02:30+0100"]
    assert after("2026-10-25T02:10+01:00", "30 2 * * *", 1) == ["26 02:30+0100"]


def test_an_hourly_job_goes_by_the_time_that_passes():
    assert after("2026-10-25T01:30+02:00", "@hourly", 3) == ["25 02:00+0200", "25 02:00+0100", "25 03:00+0100"]


@pytest.mark.parametrize("tz", ["Europe/Berlin", "America/Santiago", "America/Havana", "Australia/Lord_Howe"])
@pytest.mark.parametrize("cron", ["0 0 * * *", "15 2 * * *", "30 23 * * *"])
def test_each_day_of_a_year_has_one_time_when_each_is_found_from_the_last(tz, cron):
    time, days = int(datetime(2026, 1, 1, tzinfo=ZoneInfo(tz)).timestamp()) - 1, []
    for _ in range(365):
        time = next(times(Timing(cron, tz=tz), time))
        days.append(ZonedTime(time, tz).as_datetime().timetuple().tm_yday)

    assert days == list(range(1, 366))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({}, "either cron or every"),
        ({"cron": "@daily", "every": 5}, "either cron or every"),
        ({"cron": "0 2 * *"}, "five fields"),
        ({"cron": "61 2 * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "never fires"),
        ({"cron": "* * */20 * 1L"}, "never fires"),
        ({"cron": "0 0 * * MON#1/2"}, "invalid"),
        ({"cron": "@daily", "tz": "Europe/Berlim"}, "Europe/Berlin"),
        ({"cron": "@daily", "tz": "Europe"}, "no time zone"),
        ({"cron": "@daily", "tz": "CEST"}, "names such as 'Europe/Berlin'"),
        ({"cron": "@daily", "tz": "localtime"}, "machine to machine"),
        ({"every": 0}, "from 1 to a year"),
        ({"every": 1.5}, "whole number"),
        ({"every": 5, "if_busy": "reject"}, "'skip'"),
        ({"every": 5, "catch_up": -1}, "catch_up"),
    ],
)
def test_a_bad_option_is_refused_at_the_call(options, problem):
    with pytest.raises(GraphError, match=f"cannot have the schedule 's': .*{problem}"):
        graph().schedule("s", **options)


def test_a_name_is_declared_once():
    with pytest.raises(GraphError, match="already"):
        graph().schedule("s", every=5).schedule("s", every=6)


class Report(BaseModel):
    region: str


@pytest.mark.parametrize(
    ("given", "problem"), [(None, "region"), ({"_key": "secret"}, "'_key'"), ({"region": "x" * 70_000}, "65,536")]
)
def test_a_bad_input_is_refused_with_the_graph(given, problem):
    with pytest.raises(GraphError, match=problem):
        graph(state=Report).schedule("s", every=5, input=given).check()


def test_a_schedule_is_no_part_of_the_version():
    scheduled = graph().schedule("s", every=timedelta(hours=1))

    assert program_of(scheduled).topology.version == program_of(graph()).topology.version


def test_a_test_can_set_the_time():
    time = datetime(2026, 3, 1, 2, tzinfo=ZoneInfo("Europe/Berlin"))

    assert graph().run()["at"] == "None"
    assert run_graph(graph(), scheduled_for=time)["at"] == str(time)
    assert crash_test(graph(), scheduled_for=time.astimezone(UTC)).result["at"] == "2026-03-01 01:00:00+00:00"
    with pytest.raises(InvalidInput, match="ZoneInfo"):
        run_graph(graph(), scheduled_for=time.replace(tzinfo=None))
