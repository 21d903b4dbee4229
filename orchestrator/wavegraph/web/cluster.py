"""The routes of graphs, workers, health, and the questions of all runs."""

from __future__ import annotations

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request

from wavegraph.client import Check, Fleet, GraphInfo, GraphOverview, Page
from wavegraph.client.arguments import PAGE_SIZE, page_start
from wavegraph.client.finding import check_filter
from wavegraph.client.fleet import fleet_within
from wavegraph.exceptions import RedisUnavailable
from wavegraph.model.filters import RunFilter
from wavegraph.values.labels import parse_labels
from wavegraph.web.encoding import Json
from wavegraph.web.problems import documented, errors_in
from wavegraph.web.questions import QuestionListing, QuestionView
from wavegraph.web.rules import TheCaller, graphs_for, of_graph, requires
from wavegraph.web.schemas import Cursor, Health, Limit, Listing, Segment
from wavegraph.web.services import TheClient, TheServices

router = APIRouter(tags=["cluster"])


@router.get("/graphs")
@requires("read", "own_graphs")
async def list_graphs(client: TheClient, caller: TheCaller) -> Listing[GraphInfo]:
    """The current version of each, with the schema of its input."""
    return Listing(items=[await client.describe(name) for name in await client.graphs() if caller.may("read", name)])


@router.get("/graphs/{name}", responses=documented(404))
@requires("read", of_graph)
async def get_graph(client: TheClient, name: Segment, version: str | None = None) -> GraphInfo:
    return await client.describe(name, version=version)


@router.get("/overview")
@requires("read", "own_graphs")
async def get_overview(client: TheClient, caller: TheCaller) -> Listing[GraphOverview]:
    """For each graph, its runs' counts by status, and the oldest that is running and that is paused."""
    return Listing(items=[each for each in await client.overview() if caller.may("read", each.graph)])


@router.get("/questions", response_model=QuestionListing, responses=documented(404))
@requires("read", "own_graphs")
async def list_questions(
    services: TheServices,
    request: Request,
    limit: Limit = PAGE_SIZE,
    cursor: Cursor = None,
    graph: str | None = None,
    label: Annotated[list[str] | None, Query(description="`NAME=VALUE`. May be repeated.")] = None,
) -> Json:
    """The open questions of all runs, or of those with that graph and those labels, oldest first."""
    with errors_in("label"):
        wanted = RunFilter(graphs_for(request, graph), labels=parse_labels(label))
    await asyncio.to_thread(check_filter, services.cluster, graph, None, {})  # which refuses a misspelt graph
    start = page_start(limit, cursor)
    found, next_start, total = await asyncio.to_thread(services.cluster.questions.page, wanted, limit, start)
    page = Page(found, next_start)
    return Json(QuestionListing(items=[QuestionView.of(each) for each in page], cursor=page.cursor, total=total))


@router.get("/workers")
@requires("read", "own_graphs")
async def get_workers(client: TheClient, caller: TheCaller) -> Fleet:
    """The live workers and coordinators, and what waits in each queue."""
    return fleet_within(await client.workers(), caller.graphs("read"))


@router.get("/doctor")
@requires("read")
async def list_checks(client: TheClient) -> Listing[Check]:
    """Whether Redis's settings are safe, and whether anything needs a process that is not there."""
    return Listing(items=await client.doctor())


@router.head("/health", include_in_schema=False)  # as some load balancers ask
@router.get("/health")
@requires("nothing")
async def get_health() -> Health:
    """This process is alive."""
    return Health()


@router.head("/ready", include_in_schema=False)
@router.get("/ready", responses=documented(503))
@requires("nothing")
def get_readiness(services: TheServices) -> Health:
    """Redis answers."""
    try:
        services.cluster.database.now()
    except RedisUnavailable:  # Its message has Redis's address, and this route is public.
        raise RedisUnavailable("Redis does not answer. /v1/doctor says more.") from None
    return Health()
