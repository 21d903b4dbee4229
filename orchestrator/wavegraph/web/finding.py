"""The routes that list, count and group runs, and the filters that they share."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from pydantic import BaseModel

from wavegraph.client import FailureGroup, RunSummary
from wavegraph.client.arguments import PAGE_SIZE
from wavegraph.client.finding import check_filter, find_runs, parse_time
from wavegraph.model.filters import RunFilter
from wavegraph.model.rows import Status
from wavegraph.store.causes import GROUP_ID
from wavegraph.values.labels import parse_labels
from wavegraph.web.problems import documented, errors_in
from wavegraph.web.rules import graphs_for, requires
from wavegraph.web.schemas import Cursor, Limit, Listing
from wavegraph.web.services import TheServices

router = APIRouter(tags=["runs"], responses=documented(404, 503))

_TIME = "A time with its zone, such as `2026-03-01T09:00Z`, or how long ago, such as `90m`."


class RunCount(BaseModel):
    count: int


def _filter(
    services: TheServices,
    request: Request,
    graph: str | None = None,
    status: Status | None = None,
    label: Annotated[list[str] | None, Query(description="`NAME=VALUE`. May be repeated.")] = None,
    since: Annotated[str | None, Query(description=f"Submitted then or later. {_TIME}")] = None,
    until: Annotated[str | None, Query(description=f"Submitted before then. {_TIME}")] = None,
    search: Annotated[str | None, Query(description="Part of the id.")] = None,
    failure: Annotated[str | None, Query(pattern=f"^{GROUP_ID}$", description="The id of a failure group.")] = None,
    series: str | None = None,
) -> RunFilter:
    filters: dict[str, object] = {"search": search, "failure": failure, "series": series}
    with errors_in("label"):
        filters["labels"] = parse_labels(label)
    for name, text in {"since": since, "until": until}.items():
        with errors_in(name):
            filters[name] = parse_time(text, name)
    graphs = graphs_for(request, graph)
    return replace(check_filter(services.cluster, graph, status, filters), graphs=graphs)


TheFilter = Annotated[RunFilter, Depends(_filter)]


@router.get("/runs")
@requires("read", "own_graphs")
async def list_runs(
    services: TheServices, wanted: TheFilter, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Listing[RunSummary]:
    """Newest first. A page may be short, or even empty, although more follow."""
    page = await asyncio.to_thread(find_runs, services.cluster, wanted, limit, cursor)
    return Listing(items=page, cursor=page.cursor)


@router.get("/count")
@requires("read", "own_graphs")
async def count_runs(services: TheServices, wanted: TheFilter) -> RunCount:
    """How many runs match."""
    return RunCount(count=await asyncio.to_thread(services.cluster.finder.count, wanted))


@router.get("/failures")
@requires("read", "own_graphs")
async def list_failures(services: TheServices, wanted: TheFilter) -> Listing[FailureGroup]:
    """The failed runs that match, grouped by graph, node and type of error. The largest group comes first."""
    return Listing(items=await asyncio.to_thread(services.cluster.finder.groups, wanted))
