"""The route of the audit log."""

from __future__ import annotations

from fastapi import APIRouter, Request

from wavegraph.client import AuditEntry, Page
from wavegraph.client.arguments import PAGE_SIZE, page_start
from wavegraph.model.requests import AuditAction
from wavegraph.web.problems import documented
from wavegraph.web.rules import graphs_for, requires
from wavegraph.web.schemas import Cursor, Id, Limit, Listing
from wavegraph.web.services import TheServices

router = APIRouter(tags=["cluster"], responses=documented(503))


@router.get("/audit")
@requires("read", "own_graphs")
def list_audit_entries(
    services: TheServices,
    request: Request,
    action: AuditAction | None = None,
    graph: Id | None = None,
    run_id: Id | None = None,
    limit: Limit = PAGE_SIZE,
    cursor: Cursor = None,
) -> Listing[AuditEntry]:
    """Who deleted runs, paused graphs, changed schedules and acted in bulk, newest first."""
    graphs = graphs_for(request, graph)
    if graph is not None:
        services.cluster.catalog.current(graph)  # Raises for a misspelt name.
    page = Page(*services.cluster.audit.page(action, graphs, run_id, limit, page_start(limit, cursor)))
    return Listing(items=page, cursor=page.cursor)
