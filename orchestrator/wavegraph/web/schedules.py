"""The routes of schedules."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime, Field

from wavegraph.client import AsyncSchedule, ScheduleSummary, schedules
from wavegraph.client.arguments import PAGE_SIZE
from wavegraph.client.schedules import MOST_TIMES
from wavegraph.exceptions import InvalidInput
from wavegraph.model.schedules import CATCH_UP_SECONDS, Overlap
from wavegraph.web.encoding import Json
from wavegraph.web.problems import documented
from wavegraph.web.rules import graphs_for, of_graph, requires
from wavegraph.web.runs import _chosen_id, _created
from wavegraph.web.schemas import Attributed, Cursor, Id, Key, Limit, Listing, Reason, RunView, Segment
from wavegraph.web.services import TheClient, TheServices

router = APIRouter(prefix="/schedules", tags=["schedules"], responses=documented(404, 503))


class ScheduleOptions(Attributed):
    cron: str | None = None
    every: int | None = None
    """In seconds. Give this or `cron`."""
    tz: str = "UTC"
    input: dict[str, Any] = Field(default_factory=dict)
    if_busy: Overlap = "skip"
    catch_up: float = CATCH_UP_SECONDS
    """For how many seconds a time that could not fire still may."""


class Trigger(Attributed):
    id: Id | None = None
    """The same as an `Idempotency-Key`."""


class Backfill(Attributed):
    start: AwareDatetime = Field(strict=False)
    end: AwareDatetime = Field(strict=False)


@dataclass(frozen=True)
class Backfilled:
    added: int
    """How many of the period's times had not fired, and now will."""


async def _schedule(client: TheClient, graph: Segment, name: Segment) -> AsyncSchedule:
    return await client.schedule(name, graph)


TheSchedule = Annotated[AsyncSchedule, Depends(_schedule)]


@router.get("", response_model=Listing[ScheduleSummary])
@requires("read", "own_graphs")
def list_schedules(
    services: TheServices, request: Request, graph: Id | None = None, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Json:
    """Oldest first."""
    graphs = graphs_for(request, graph)
    if graph is not None:
        services.cluster.catalog.current(graph)  # Raises for a misspelt name.
    page = schedules.list_schedules(services.cluster, graphs, limit, cursor)
    return Json({"items": page, "cursor": page.cursor})


@router.put("/{graph}/{name}", response_model=ScheduleSummary, responses=documented(409, 413))
@requires("operate", of_graph)
async def put_schedule(client: TheClient, graph: Segment, name: Segment, body: ScheduleOptions) -> Json:
    """Make a schedule, or give these options to the one that has this name."""
    if body.cron is None and body.every is None:  # The client would take that as a request to find one.
        raise InvalidInput("a schedule needs either cron or every")
    schedule = await client.schedule(name, graph, **dict(body))
    return Json(await schedule.summary())


@router.get("/{graph}/{name}", response_model=ScheduleSummary)
@requires("read", of_graph)
async def get_schedule(schedule: TheSchedule) -> Json:
    return Json(await schedule.summary())


@router.delete("/{graph}/{name}", status_code=204, response_class=Response, responses=documented(409))
@requires("operate", of_graph)
async def delete_schedule(schedule: TheSchedule, by: Id | None = None, reason: Reason | None = None) -> None:
    """Runs that it has submitted go on."""
    await schedule.delete(by=by, reason=reason)


@router.get("/{graph}/{name}/times")
@requires("read", of_graph)
async def list_times(schedule: TheSchedule, count: Annotated[int, Query(ge=0, le=MOST_TIMES)] = 3) -> Listing[datetime]:
    """Its next times, in its zone."""
    return Listing(items=await schedule.next_times(count))


@router.post("/{graph}/{name}/pause", response_model=ScheduleSummary)
@requires("operate", of_graph)
async def pause_schedule(schedule: TheSchedule, body: Attributed | None = None) -> Json:
    await schedule.pause(**dict(body or Attributed()))
    return Json(await schedule.summary())


@router.post("/{graph}/{name}/resume", response_model=ScheduleSummary)
@requires("operate", of_graph)
async def resume_schedule(schedule: TheSchedule, body: Attributed | None = None) -> Json:
    await schedule.resume(**dict(body or Attributed()))
    return Json(await schedule.summary())


@router.post("/{graph}/{name}/trigger", status_code=201, response_model=RunView, responses=documented(409))
@requires("operate", of_graph)
async def trigger_schedule(
    schedule: TheSchedule, request: Request, body: Trigger | None = None, key: Key = None
) -> Json:
    """Submit one more run now. A repeat with the same key returns the same run."""
    body = body or Trigger()
    run = await schedule.trigger(run_id=_chosen_id(body.id, key), by=body.by, reason=body.reason)
    return await _created(run, request)


@router.post("/{graph}/{name}/backfill", status_code=202)
@requires("operate", of_graph)
async def backfill_schedule(schedule: TheSchedule, body: Backfill) -> Backfilled:
    """Run in turn each past time of the period that has not fired."""
    return Backfilled(await schedule.backfill(body.start, body.end, by=body.by, reason=body.reason))
