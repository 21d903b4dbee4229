"""`Schedule`: a handle on one schedule. And how a client makes, finds and lists them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar
from uuid import uuid4

from wavegraph.client import releases
from wavegraph.client.arguments import page_start
from wavegraph.client.cluster import ClusterStore
from wavegraph.client.page import Page
from wavegraph.client.run import Run
from wavegraph.engine import schedules as rules
from wavegraph.exceptions import InvalidInput, ScheduleConflict, UnknownSchedule
from wavegraph.model.formats import SCHEDULES
from wavegraph.model.requests import AuditAction, Requester
from wavegraph.model.rows import Status
from wavegraph.model.schedules import Overlap, ScheduleRow, ScheduleSpec, key_of
from wavegraph.model.state import State
from wavegraph.model.text import did_you_mean, listing
from wavegraph.store.audit import entry_for
from wavegraph.store.runs import moment
from wavegraph.store.schedules import Listed, Stored
from wavegraph.values.encoding import decode_all
from wavegraph.values.encryption import MissingKey
from wavegraph.values.requester import requester_of
from wavegraph.values.schedules import scheduled_run
from wavegraph.values.submission import check_id

T = TypeVar("T")

MOST_TIMES = 1_000
_TIMES_IN_A_SUMMARY = 3
_NAMES_TO_SUGGEST_FROM = 200


@dataclass(frozen=True)
class ScheduleOutcome:
    run_id: str
    status: Status
    ended: datetime


@dataclass(frozen=True)
class ScheduleSummary:
    name: str
    graph: str
    cron: str | None
    every: int | None
    tz: str
    input: State
    if_busy: Overlap
    catch_up: float
    declared: bool
    """It comes from the graph's code, and was not made at run time."""
    series: str
    """The series that its runs join."""
    paused: bool
    blocked: str | None
    """Why it cannot fire, if it waits for a worker."""
    next_times: list[datetime]
    late: float
    """For how many seconds its earliest time that has come has been waiting for a coordinator or a worker."""
    last_run: str | None
    """The id of the run that it fired last."""
    last_outcome: ScheduleOutcome | None
    """Of the run that ended last. It outlasts that run."""
    failures: int
    """How many runs have failed or stalled since the last that was done."""
    fired: int
    skipped: int
    missed: int
    waiting: int
    """How many times wait for their turn, and have no run yet."""


class Schedule:
    """It holds only the names, so any process can get another with `Client.schedule`."""

    def __init__(self, cluster: ClusterStore, graph: str, name: str) -> None:
        self.name = name
        self.graph = graph
        self._cluster = cluster

    def summary(self) -> ScheduleSummary:
        return summary_of(self._read(), self._cluster.database.now())

    def next_times(self, count: int = _TIMES_IN_A_SUMMARY) -> list[datetime]:
        """Its next times, in its zone. While it is paused there are none."""
        if type(count) is not int or not 0 <= count <= MOST_TIMES:
            raise InvalidInput(f"count must be from 0 to {MOST_TIMES:,}, not {count!r}")
        return _next_times(self._read().row, self._cluster.database.now(), count)

    def pause(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Fire nothing until `resume`, whatever is deployed meanwhile. Runs that it has submitted go on."""
        self._update(lambda row, now: rules.pause(row), "pause_schedule", requester_of(by, reason))

    def resume(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Go on from now. The times of the pause do not fire, but can be backfilled."""
        self._update(rules.resume, "resume_schedule", requester_of(by, reason))

    def trigger(self, *, run_id: str | None = None, by: str | None = None, reason: str | None = None) -> Run:
        """Submit one more run now, also while it is paused. The run waits its turn, whatever `if_busy` says."""
        cluster, requester, row = self._cluster, requester_of(by, reason), self._read().row
        run_id = f"{row.series}:manual-{uuid4().hex[:13]}" if run_id is None else run_id
        topology, now = cluster.catalog.current(self.graph), int(cluster.database.now())
        record, fact = scheduled_run(row, topology, now, run_id)
        releases.require_for_run(cluster, record.run)
        entry = entry_for(requester, graph=self.graph, run_id=run_id, schedule=self.name)
        uid = cluster.runs.submit(record, fact, {}, schedule=key_of(self.graph, self.name), trigger=entry)
        return Run(cluster, run_id, uid)

    def backfill(self, start: datetime, end: datetime, *, by: str | None = None, reason: str | None = None) -> int:
        """Run in turn each past time from `start` to `end`, both included, that has not fired. Returns their number."""
        first, last = _check_moment(start, "start"), _check_moment(end, "end")
        if first > last:
            raise InvalidInput(f"a backfill's start, {start}, is after its end, {end}")

        def edit(row: ScheduleRow, now: float) -> int:
            return rules.backfill(row, (math.ceil(first) - 1, int(min(last, now))))

        period = {"start": start.isoformat(), "end": end.isoformat()}
        return self._update(edit, "backfill_schedule", requester_of(by, reason), **period)

    def delete(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Remove it, if it exists, with the times that are waiting. Runs that it has submitted go on."""
        entry = entry_for(requester_of(by, reason), graph=self.graph, schedule=self.name)

        def edit(stored: Stored) -> None:
            if stored.declared and self.name in stored.declared.specs:
                raise _is_declared(self.graph, self.name, "Remove it there, or pause it.")
            stored.row, stored.audit = None, ("delete_schedule", entry)

        if self._cluster.schedules.is_damaged(self.graph, self.name):
            self._cluster.schedules.delete_damaged(self.graph, self.name, ("delete_schedule", entry))
        else:
            self._cluster.schedules.update(self.graph, self.name, edit)

    def __repr__(self) -> str:
        return f"<Schedule {self.name!r} of {self.graph!r}>"

    def _read(self) -> Listed:
        return _find(self._cluster, self.name, self.graph)

    def _update(
        self, edit: Callable[[ScheduleRow, float], T], action: AuditAction, requester: Requester, **details: Any
    ) -> T:
        def edit_row(stored: Stored) -> T:
            if not stored.row or stored.row.is_removed:
                raise _unknown(self._cluster, self.name, self.graph)
            stored.audit = action, entry_for(requester, graph=self.graph, schedule=self.name, **details)
            return edit(stored.row, stored.now)

        return self._cluster.schedules.update(self.graph, self.name, edit_row)


def get_schedule(cluster: ClusterStore, name: str, graph: str | None) -> Schedule:
    check_id(name, "a schedule's name")
    if graph is not None and cluster.schedules.is_damaged(graph, name):  # The handle can still delete it.
        return Schedule(cluster, graph, name)
    return Schedule(cluster, _find(cluster, name, graph).row.graph, name)


def put_schedule(cluster: ClusterStore, graph: str, spec: ScheduleSpec, requester: Requester) -> Schedule:
    options: dict[str, Any] = {**vars(spec.timing), "if_busy": spec.if_busy, "catch_up": spec.catch_up}

    def edit(stored: Stored) -> None:
        row = stored.row = stored.row or ScheduleRow(graph, spec, int(stored.now))
        if (row.rank and not row.is_removed) or (stored.declared and spec.name in stored.declared.specs):
            raise _is_declared(graph, spec.name, "Change it there, or choose another name.")
        rules.change(row, spec, stored.now)
        row.rank, row.outranked, row.is_contested, row.lacks_worker = None, None, False, False
        stored.audit = "set_schedule", entry_for(requester, graph=graph, schedule=spec.name, **options)

    releases.require(cluster, SCHEDULES, f"{graph!r} cannot have a schedule", releases.serving(graph), ScheduleConflict)
    cluster.database.script("require_room")
    cluster.schedules.update(graph, spec.name, edit)
    return Schedule(cluster, graph, spec.name)


def list_schedules(
    cluster: ClusterStore, graphs: Collection[str] | None, limit: int, cursor: str | None
) -> Page[ScheduleSummary]:
    found, next_start = cluster.schedules.page(graphs, limit, page_start(limit, cursor))
    now = cluster.database.now()
    return Page((summary_of(each, now) for each in found), next_start)


def summary_of(listed: Listed, now: float) -> ScheduleSummary:
    row, spec = listed.row, listed.row.spec
    outcome = None
    if listed.ended_run and listed.status and listed.ended:
        outcome = ScheduleOutcome(listed.ended_run, listed.status, moment(listed.ended))
    is_blocked = row.lacks_worker or row.outranked is not None
    return ScheduleSummary(
        name=spec.name,
        graph=row.graph,
        cron=spec.timing.cron,
        every=spec.timing.every,
        tz=spec.timing.tz,
        input=decode_all(spec.input),
        if_busy=spec.if_busy,
        catch_up=spec.catch_up,
        declared=row.rank is not None,
        series=row.series,
        paused=row.is_paused,
        blocked="no live worker declares it" if is_blocked else None,
        next_times=_next_times(row, now, _TIMES_IN_A_SUMMARY),
        late=rules.lateness(row, now),
        last_run=row.last_run,
        last_outcome=outcome,
        failures=listed.failures,
        fired=row.fired,
        skipped=row.skipped,
        missed=row.missed,
        waiting=row.waiting,
    )


def _next_times(row: ScheduleRow, now: float, count: int) -> list[datetime]:
    return [time.as_datetime() for time in rules.upcoming(row, now, count)]


def _find(cluster: ClusterStore, name: str, graph: str | None) -> Listed:
    graphs = cluster.catalog.names() if graph is None else [graph]
    found = [each for each in cluster.schedules.named(name, graphs) if not each.row.is_removed]
    if not found:
        raise _unknown(cluster, name, graph)
    if found[1:]:
        owners = listing(each.row.graph for each in found)
        raise InvalidInput(f"the graphs {owners} each have a schedule {name!r}. Give the graph too.")
    return found[0]


def _unknown(cluster: ClusterStore, name: str, graph: str | None) -> UnknownSchedule:
    known: list[Listed] = []
    with suppress(MissingKey):  # The names are only for a suggestion.
        known, _ = cluster.schedules.page(None if graph is None else [graph], _NAMES_TO_SUGGEST_FROM, None)
    owner = "there is" if graph is None else f"the graph {graph!r} has"
    return UnknownSchedule(f"{owner} no schedule {name!r}.{did_you_mean(name, (each.row.spec.name for each in known))}")


def _is_declared(graph: str, name: str, remedy: str) -> ScheduleConflict:
    return ScheduleConflict(f"the schedule {name!r} is declared in the code of {graph!r}. {remedy}")


def _check_moment(value: object, name: str) -> float:
    if not isinstance(value, datetime) or value.utcoffset() is None or value.timestamp() < 0:
        raise InvalidInput(f"{name} must be a datetime with a time zone, from 1970 on, not {value!r}")
    return value.timestamp()
