"""The rules of a schedule: which of its times fire, and how. Each function changes the row, and its caller stores it.

A time that has come is one of these, and then `since` moves past it:

    missed     it is older than `catch_up`
    in turn    it is part of a catch-up, or `if_busy` is "queue". It joins the backlog, as a backfill's times do.
    on time    its run is submitted at once, and `if_busy` decides. If the series refuses the run, the time is skipped.

The backlog is fed into the series a few runs at a time, so it never fills the series' queue.
"""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from wavegraph.exceptions import InvalidInput
from wavegraph.model.schedules import Batch, Declared, Period, ScheduleRow, ScheduleSpec, ZonedTime
from wavegraph.model.series import IfBusy
from wavegraph.values.schedules import times

MOST_FED = 20
"""How many runs from the backlog may be in the series at once."""
MOST_WAITING = 10_000
MOST_GAPS = 200

_ON_TIME_SECONDS = 10
_SHORTEST_CATCH_UP = 1  # Every time is found a little after it has come.
_FEED_SECONDS = 1
_TIMES_AT_ONCE = 200


class Firing(NamedTuple):
    time: int
    if_busy: IfBusy
    batch: int | None = None
    """Its place in the backlog, if it is from there."""


def next_time(row: ScheduleRow) -> int | None:
    """The first time that has yet to be dealt with. It is in the past while the schedule is late."""
    return None if row.is_paused or row.is_removed else next(times(row.spec.timing, row.since), None)


def lateness(row: ScheduleRow, now: float) -> float:
    return max(now - (next_time(row) or now), 0)


def upcoming(row: ScheduleRow, now: float, most: int) -> list[ZonedTime]:
    timing = row.spec.timing
    found = () if row.is_paused else islice(times(timing, max(row.since, int(now))), most)
    return [ZonedTime(time, timing.tz) for time in found]


def next_firing(row: ScheduleRow, now: float) -> Firing | None:
    """Deal with the times that have come, and return the next run to submit, if there is one."""
    if _is_stopped(row):
        return None
    spec = row.spec
    due = [] if row.is_paused else list(islice(times(spec.timing, row.since, now), _TIMES_AT_ONCE))
    for time in due:
        if not _without([(time - 1, time)], row.taken):
            pass  # A backfill came first.
        elif now - time > max(spec.catch_up, _SHORTEST_CATCH_UP):
            row.missed += 1
        elif spec.if_busy == "queue" or len(due) > 1 or now - time > _ON_TIME_SECONDS:
            _add_batch(row, Batch(spec.timing, row.since, time, 1))
        elif spec.if_busy == "skip":
            return Firing(time, "reject")
        else:  # A run that was promised its turn is never replaced.
            return Firing(time, "queue" if row.fed else "replace")
        row.since = time
    if (place := _next_batch(row)) is None or len(row.fed) >= MOST_FED:
        return None
    batch = row.backlog[place]
    return Firing(next(times(batch.timing, batch.after)), "queue", place)


def note_fired(row: ScheduleRow, firing: Firing, run_id: str, uid: str) -> None:
    row.fired, row.last_run = row.fired + 1, run_id
    if firing.batch is None:
        _take(row, (row.since, firing.time))
        row.since = firing.time
        return
    row.fed.append(uid)
    batch = row.backlog[firing.batch]
    batch.after, batch.size = firing.time, batch.size - 1
    if not batch.size:
        del row.backlog[firing.batch]


def note_refused(row: ScheduleRow, firing: Firing) -> None:
    """The series is busy or full. A time from the backlog stays there."""
    if firing.batch is None:
        row.skipped, row.since = row.skipped + 1, firing.time


def next_look(row: ScheduleRow, now: float, grace: float, *, has_fired: bool) -> float | None:
    """When a coordinator is to look at the schedule again. Any other writer has one look at once."""
    looks: list[float] = []
    if row.is_contested or row.outranked is not None:  # Nothing tells us when a worker has gone.
        looks.append(now + grace / 2)
    if not _is_stopped(row):
        if (time := next_time(row)) is not None:
            looks.append(max(time, now))
        if _next_batch(row) is not None:
            looks.append(now if has_fired else now + _FEED_SECONDS)
    elif not row.is_removed:
        looks.append(now + grace)
    return min(looks, default=None)


def change(row: ScheduleRow, spec: ScheduleSpec, now: float) -> None:
    """Give it new options. If it is late, a new timing counts from the first time that is overdue."""
    if row.is_removed:
        row.since, row.is_removed = max(row.since, int(now)), False
    elif spec.timing != row.spec.timing:
        overdue = next(times(row.spec.timing, row.since, now), None)
        since = max(row.since, int(now) if overdue is None else overdue - 1)
        if row.taken and row.taken[-1][1] == row.since:  # No time lies between, so the change leaves no gap.
            _take(row, (row.since, since))
        row.since = since
    row.spec = spec


def pause(row: ScheduleRow) -> None:
    row.is_paused = True
    for batch in row.backlog:
        batch.is_held = True


def resume(row: ScheduleRow, now: float) -> None:
    if row.is_paused:
        row.is_paused, row.since = False, max(row.since, int(now))
    for batch in row.backlog:
        batch.is_held = False


def backfill(row: ScheduleRow, period: Period) -> int:
    """Add the period's times to the backlog, except those that have fired or are there. Returns how many are new."""
    timing, before = row.spec.timing, row.waiting
    for after, until in _without([period], row.taken):
        room = max(MOST_WAITING - row.waiting, 0)
        size = sum(1 for _ in islice(times(timing, after, until), room + 1))
        if size > room:
            raise InvalidInput(
                f"with this backfill, over {MOST_WAITING:,} times of {row.spec.name!r} would be waiting, which is the "
                "limit. Nothing was added. Backfill a shorter period, and the rest once that has run."
            )
        if size:
            _add_batch(row, Batch(timing, after, until, size))
    return row.waiting - before


def conform(row: ScheduleRow, declared: Declared | None, now: float, grace: float) -> None:
    """Make the schedule what the workers' code declares. One that was made at run time stays, unless they declare it.

    An older declaration takes over only after `grace` seconds, and nothing fires meanwhile. So it does not win by
    being the first whose workers are back after an outage of Redis.
    """
    spec = declared.specs.get(row.spec.name) if declared else None
    if row.rank is None and spec is None:
        return
    row.lacks_worker, row.is_contested = declared is None, bool(declared and declared.is_contested)
    if declared is None:
        row.outranked = None
        return
    since = now
    if row.rank and declared.rank < row.rank and spec != (None if row.is_removed else row.spec):
        since = row.outranked = row.outranked or now
        if now < since + grace:
            return
    row.rank, row.outranked = declared.rank, None
    if spec:
        change(row, spec, since)
    else:
        row.taken = _without(row.taken, sorted((batch.after, batch.until) for batch in row.backlog))
        row.is_removed, row.backlog = True, []


def _is_stopped(row: ScheduleRow) -> bool:
    return row.is_removed or row.lacks_worker or row.outranked is not None


def _next_batch(row: ScheduleRow) -> int | None:
    return next((place for place, batch in enumerate(row.backlog) if not batch.is_held), None)


def _add_batch(row: ScheduleRow, batch: Batch) -> None:
    _take(row, (batch.after, batch.until))
    last = row.backlog[-1] if row.backlog else None
    if last and (last.timing, last.until, last.is_held) == (batch.timing, batch.after, False):
        last.until, last.size = batch.until, last.size + batch.size
    else:
        row.backlog.append(batch)


def _take(row: ScheduleRow, period: Period) -> None:
    """Add a period to `taken`. Past the limit the shortest gap is closed, so its times can no longer be backfilled."""
    taken: list[Period] = []
    for after, until in sorted([*row.taken, period]):
        if taken and after <= taken[-1][1]:
            taken[-1] = taken[-1][0], max(taken[-1][1], until)
        else:
            taken.append((after, until))
    if len(taken) - 1 > MOST_GAPS:
        place = min(range(len(taken) - 1), key=lambda each: taken[each + 1][0] - taken[each][1])
        taken[place : place + 2] = [(taken[place][0], taken[place + 1][1])]
    row.taken = taken


def _without(periods: list[Period], holes: list[Period]) -> list[Period]:
    """What is left of the periods once the holes, which are sorted, are cut out."""
    left: list[Period] = []
    for after, until in periods:
        for hole_after, hole_until in holes:
            if hole_after < until and hole_until > after:
                left.append((after, hole_after))
                after = hole_until
        left.append((after, until))
    return [(after, until) for after, until in left if after < until]
