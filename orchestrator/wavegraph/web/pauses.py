"""The routes that pause and resume graphs."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter

from wavegraph.client import PausedGraph
from wavegraph.web.problems import documented
from wavegraph.web.rules import TheCaller, of_graph, requires
from wavegraph.web.schemas import Attributed, Listing, Segment
from wavegraph.web.services import TheClient

router = APIRouter(tags=["cluster"], responses=documented(503))


@dataclass(frozen=True)
class Resumption:
    resumed: bool
    """False if the graph was not paused."""


@router.post("/graphs/{name}/pause", responses=documented(404, 409))
@requires("operate", of_graph)
async def pause_graph(client: TheClient, name: Segment, body: Attributed | None = None) -> PausedGraph:
    """Start no more of the graph's nodes. If it is paused already, that pause stands."""
    body = body or Attributed()
    return await client.pause(name, by=body.by, reason=body.reason)


@router.post("/graphs/{name}/resume", responses=documented(404))
@requires("operate", of_graph)
async def resume_graph(client: TheClient, name: Segment, body: Attributed | None = None) -> Resumption:
    """Let the graph's backlog go on, in order."""
    body = body or Attributed()
    return Resumption(await client.resume(name, by=body.by, reason=body.reason))


@router.get("/paused")
@requires("read", "own_graphs")
async def list_paused_graphs(client: TheClient, caller: TheCaller) -> Listing[PausedGraph]:
    return Listing(items=[each for each in await client.paused() if caller.may("read", each.graph)])
