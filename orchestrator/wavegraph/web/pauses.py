"""The routes that pause and resume graphs."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter

from wavegraph.client import PausedGraph
from wavegraph.web.problems import documented
from wavegraph.web.schemas import Attributed, Listing, Segment
from wavegraph.web.services import TheClient

router = APIRouter(tags=["cluster"], responses=documented(503))


@dataclass(frozen=True)
class Resumption:
    resumed: bool
    """False if the graph was not paused."""


@router.post("/graphs/{name}/pause", responses=documented(404, 409))
async def pause_graph(client: TheClient, name: Segment, body: Attributed | None = None) -> PausedGraph:
    """Start no more of the graph's nodes. If it is paused already, that pause stands."""
    body = body or Attributed()
    return await client.pause(name, by=body.by, reason=body.reason)


@router.post("/graphs/{name}/resume", responses=documented(404))
async def resume_graph(client: TheClient, name: Segment, body: Attributed | None = None) -> Resumption:
    """Let the graph's backlog go on, in order."""
    body = body or Attributed()
    return Resumption(await client.resume(name, by=body.by, reason=body.reason))


@router.get("/paused")
async def list_paused_graphs(client: TheClient) -> Listing[PausedGraph]:
    return Listing(items=await client.paused())
