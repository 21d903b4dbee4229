"""The routes of bulk actions. Their filters are in the query, exactly as for a listing."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request
from pydantic import Field

from wavegraph.client import BulkAction
from wavegraph.client.bulk import Bulk
from wavegraph.exceptions import UnknownBulkAction
from wavegraph.model.bulk import BulkKind
from wavegraph.model.filters import RunFilter
from wavegraph.web.encoding import Json
from wavegraph.web.finding import TheFilter
from wavegraph.web.problems import documented
from wavegraph.web.roles import Caller
from wavegraph.web.rules import TheCaller, caller_of, requires
from wavegraph.web.runs import _chosen_id
from wavegraph.web.schemas import Attributed, BulkKey, Id, Listing, Segment
from wavegraph.web.services import Services, TheClient, TheServices

router = APIRouter(tags=["bulk actions"], responses=documented(404, 503))

_STARTS = documented(409) | {200: {"model": BulkAction, "description": "A dry run."}}


class _Bulk(Attributed):
    everything: bool = False
    """Needed if there is no filter."""
    dry_run: bool = False
    """Give the count and a sample, and change nothing."""
    rate: float | str | None = Field(None, examples=[10, "500/m"])
    """The most runs a second."""
    id: Id | None = None
    """The same as an `Idempotency-Key`. A repeat returns the action that has this id."""

    def bulk(self, action: BulkKind, key: str | None, **options: bool) -> Bulk:
        action_id = _chosen_id(self.id, key)
        return Bulk(action, options, self.everything, self.dry_run, self.rate, self.by, self.reason, action_id)


class RetryAll(_Bulk):
    fresh: bool = False


class CancelAll(_Bulk):
    undo: bool = True


class DeleteAll(_Bulk):
    force: bool = False
    """Running and paused runs too."""


def _may_read(caller: Caller, action: BulkAction) -> bool:
    return all(caller.may("read", graph) for graph in action.filters.get("graphs", [None]))


async def _of_action(request: Request) -> list[str] | None:
    """The graphs of the action that the path names as `id`."""
    action: BulkAction = await request.app.state.services.client.bulk_action(unquote(request.path_params["id"]))
    if not _may_read(caller_of(request), action):
        raise UnknownBulkAction("this token may not read all the graphs of that bulk action")
    return action.filters.get("graphs")


@router.post("/retry-all", status_code=202, response_model=BulkAction, responses=_STARTS)
@requires("operate", "own_graphs")
async def retry_all(
    request: Request, services: TheServices, wanted: TheFilter, body: RetryAll, key: BulkKey = None
) -> Json:
    """Retry the failed and stalled runs that match. Cancelled ones are retried only if `status` names them."""
    return await _perform(request, services, wanted, body.bulk("retry_all", key, fresh=body.fresh))


@router.post("/cancel-all", status_code=202, response_model=BulkAction, responses=_STARTS)
@requires("operate", "own_graphs")
async def cancel_all(
    request: Request, services: TheServices, wanted: TheFilter, body: CancelAll, key: BulkKey = None
) -> Json:
    """Cancel the running and paused runs that match."""
    return await _perform(request, services, wanted, body.bulk("cancel_all", key, undo=body.undo))


@router.post("/delete-all", status_code=202, response_model=BulkAction, responses=_STARTS)
@requires("operate", "own_graphs")
async def delete_all(
    request: Request, services: TheServices, wanted: TheFilter, body: DeleteAll, key: BulkKey = None
) -> Json:
    """Delete the ended runs that match."""
    return await _perform(request, services, wanted, body.bulk("delete_all", key, force=body.force))


@router.get("/bulk-actions")
@requires("read", "own_graphs")
async def list_bulk_actions(client: TheClient, caller: TheCaller) -> Listing[BulkAction]:
    """All that are kept, newest first."""
    return Listing(items=[each for each in await client.bulk_actions() if _may_read(caller, each)])


@router.get("/bulk-actions/{id}")
@requires("read", _of_action)
async def get_bulk_action(
    services: TheServices, id: Segment, wait: Annotated[float, Query(ge=0, le=300)] = 0
) -> BulkAction:
    """Waits up to `wait` seconds for it to end, and then answers with it as it is."""
    async with services.shutdown.interruptible():
        return await services.client.bulk_action(id, wait=wait)
    return await services.client.bulk_action(id)


@router.post("/bulk-actions/{id}/stop")
@requires("operate", _of_action)
async def stop_bulk_action(client: TheClient, id: Segment, body: Attributed | None = None) -> BulkAction:
    """One that has ended stays as it is."""
    body = body or Attributed()
    return await client.stop_bulk_action(id, by=body.by, reason=body.reason)


async def _perform(request: Request, services: Services, wanted: RunFilter, bulk: Bulk) -> Json:
    asked = wanted if "graph" in request.query_params else replace(wanted, graphs=None)
    action = await asyncio.to_thread(bulk.perform, services.cluster, asked, within=wanted.graphs)
    return Json(action, 200 if bulk.dry_run else 202)
