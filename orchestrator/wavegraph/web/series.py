"""The routes of a series. Runs join one by `POST /runs`, and `GET /runs` lists them."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from wavegraph.client.event_filter import EventFilter
from wavegraph.client.feeds import SeriesFeed, start_in_series
from wavegraph.client.series import check_series_nodes
from wavegraph.web.encoding import Json
from wavegraph.web.problems import documented, errors_in
from wavegraph.web.rules import TheCaller, of_series, requires
from wavegraph.web.schemas import After, FromRun, Id, LastMessage, Nodes, Reason, Segment, Types
from wavegraph.web.services import TheClient, TheServices
from wavegraph.web.streams import STREAMING, EventStream

router = APIRouter(prefix="/series", tags=["series"], responses=documented(503))


@router.get("/{name}/state", response_model=dict[str, Any])
@requires("read", of_series)
async def get_series_state(client: TheClient, name: Segment) -> Json:
    """The carried keys, as the last run that ended as done left them. A name that no run has used has none."""
    return Json(await client.series(name).state())


@router.get("/{name}/events", **STREAMING)
@requires("read", of_series)
def follow_series(
    services: TheServices,
    caller: TheCaller,
    name: Segment,
    after: After = None,
    last: LastMessage = None,
    from_run: FromRun = None,
    types: Types = None,
    nodes: Nodes = None,
) -> Response:
    """The events of its runs, one run after another, until the series is deleted."""
    with errors_in("type"):
        wanted = EventFilter.of(types, nodes)
    with errors_in("node"):
        check_series_nodes(services.cluster, name, nodes or ())
    with errors_in("Last-Event-ID" if last else "after"):
        start = start_in_series(services.cluster.database, name, last or after or None, from_run)
    uid = services.cluster.series.uid(name)
    feed = SeriesFeed(services.streams.database, name, start, wanted.select, uid, caller.graphs("read"))
    return EventStream(services.streams.of(feed), services.shutdown)


@router.delete("/{name}", status_code=204, responses=documented(409))
@requires("operate", of_series)
async def delete_series(
    client: TheClient, name: Segment, force: bool = False, by: Id | None = None, reason: Reason | None = None
) -> None:
    """Remove the carried state and all the runs. `force` also stops runs that have not ended."""
    await client.series(name).delete(force=force, by=by, reason=reason)
