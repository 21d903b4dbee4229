"""The route that clears the cache."""

from __future__ import annotations

from dataclasses import dataclass

from fastapi import APIRouter

from wavegraph.web.problems import documented, errors_in
from wavegraph.web.rules import of_graph, requires
from wavegraph.web.schemas import Attributed, Id, Segment
from wavegraph.web.services import TheClient

router = APIRouter(tags=["cluster"], responses=documented(503))


class ClearCache(Attributed):
    node: Id | None = None
    """One node or subgraph, as `outer/inner`. By default, all."""


@dataclass(frozen=True)
class ClearedCache:
    cleared: int
    """How many entries there were."""


@router.post("/graphs/{name}/clear-cache", responses=documented(404))
@requires("operate", of_graph)
async def clear_cache(client: TheClient, name: Segment, body: ClearCache | None = None) -> ClearedCache:
    """Forget the cached outputs of the graph's nodes. What is being computed now is not stored either."""
    body = body or ClearCache()
    with errors_in("node"):
        return ClearedCache(await client.clear_cache(name, body.node, by=body.by, reason=body.reason))
