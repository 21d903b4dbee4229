"""The routes of a series. Runs join one by `POST /runs`, and `GET /runs` lists them."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter

from wavegraph.web.encoding import Json
from wavegraph.web.problems import documented
from wavegraph.web.schemas import Segment
from wavegraph.web.services import TheClient

router = APIRouter(prefix="/series", tags=["series"], responses=documented(503))


@router.get("/{name}/state", response_model=dict[str, Any])
async def get_series_state(client: TheClient, name: Segment) -> Json:
    """The carried keys, as the last run that ended as done left them. A name that no run has used has none."""
    return Json(await client.series(name).state())


@router.delete("/{name}", status_code=204, responses=documented(409))
async def delete_series(client: TheClient, name: Segment, force: bool = False) -> None:
    """Remove the carried state and all the runs. `force` also stops runs that have not ended."""
    await client.series(name).delete(force=force)
