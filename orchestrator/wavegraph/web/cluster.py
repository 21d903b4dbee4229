"""The routes of graphs, workers, health, and the questions of all runs."""

from __future__ import annotations

import asyncio

from fastapi import APIRouter

from wavegraph.client import Check, Fleet, GraphInfo, Page
from wavegraph.client.arguments import PAGE_SIZE, page_start
from wavegraph.client.fleet import fleet_within
from wavegraph.exceptions import RedisUnavailable
from wavegraph.store.metrics import Metrics
from wavegraph.web.encoding import Json
from wavegraph.web.problems import documented
from wavegraph.web.questions import QuestionListing, QuestionView
from wavegraph.web.rules import TheCaller, of_graph, requires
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


@router.get("/questions", response_model=QuestionListing)
@requires("read", "own_graphs")
async def list_questions(
    services: TheServices, caller: TheCaller, limit: Limit = PAGE_SIZE, cursor: Cursor = None
) -> Json:
    """The open questions of all runs, oldest first."""
    if (graphs := caller.graphs("read")) is None:
        page = await services.client.interrupts(limit=limit, cursor=cursor)
        is_whole = not cursor and not page.cursor
        total = len(page) if is_whole else await asyncio.to_thread(Metrics(services.cluster.database).open_questions)
    else:
        start = page_start(limit, cursor)
        found, next_start, total = await asyncio.to_thread(services.cluster.questions.page_of, graphs, limit, start)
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
