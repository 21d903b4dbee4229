"""The route of the audit log."""

from __future__ import annotations

from fastapi import APIRouter

from wavegraph.client import AuditEntry
from wavegraph.client.arguments import PAGE_SIZE
from wavegraph.model.requests import AuditAction
from wavegraph.web.problems import documented
from wavegraph.web.schemas import Cursor, Limit, Listing
from wavegraph.web.services import TheClient

router = APIRouter(tags=["cluster"], responses=documented(503))


@router.get("/audit")
async def list_audit_entries(
    client: TheClient,
    action: AuditAction | None = None,
    graph: str | None = None,
    run_id: str | None = None,
    limit: Limit = PAGE_SIZE,
    cursor: Cursor = None,
) -> Listing[AuditEntry]:
    """Who deleted runs, paused graphs and acted in bulk, newest first."""
    page = await client.audit(action, graph=graph, run_id=run_id, limit=limit, cursor=cursor)
    return Listing(items=page, cursor=page.cursor)
