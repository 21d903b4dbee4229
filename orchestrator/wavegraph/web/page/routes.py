"""The page's own routes. They are no part of the API, and may change with the page.

Those that read Redis themselves or keep the processor busy are not async, so FastAPI runs them on threads.
"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Body, HTTPException, Query, Response
from pydantic import Field

from wavegraph.client.arguments import LARGEST_COUNT
from wavegraph.client.asynchronous import uid_of
from wavegraph.client.history import lineage_of
from wavegraph.exceptions import InvalidInput
from wavegraph.model.requests import AuditAction
from wavegraph.model.topology import Topology
from wavegraph.plan import as_json, as_text, plan_text
from wavegraph.web.encoding import Json
from wavegraph.web.page.drawing import to_svg
from wavegraph.web.page.inherited import inherited_waves
from wavegraph.web.page.items import item_values
from wavegraph.web.questions import status_of
from wavegraph.web.rules import TheQueriedRun, of_run, requires
from wavegraph.web.services import TheServices

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOR_SIGNING_IN = {"sign-in.js", "icon.svg", "style/base.css", "style/parts.css"}
_FILES = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES}
_Seq = Annotated[int, Field(ge=1, le=LARGEST_COUNT)]

router = APIRouter(include_in_schema=False)


@router.get("/")
@requires("read", "own_graphs")
def index() -> Response:
    return static("index.html")


@router.get("/static/{name:path}")
@requires("read", "own_graphs")
def static(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    return Response(_FILES[name].read_bytes(), media_type=_MEDIA_TYPES[_FILES[name].suffix])


@router.get("/sign-in")
@requires("nothing")
def sign_in() -> Response:
    return static("sign-in.html")


@router.get("/sign-in/{name:path}")
@requires("nothing")
def public(name: str) -> Response:
    if name not in _FOR_SIGNING_IN:
        raise HTTPException(404)
    return static(name)


@router.get("/page/run")
@requires("read", of_run)
async def run_status(run: TheQueriedRun) -> Json:
    """All that an open page polls for, of one and the same run even if its id is reused meanwhile."""
    return Json({"explanation": await run.explain(), "summary": await run.summary()})


@router.get("/page/inherited")
@requires("read", of_run)
def inherited(services: TheServices, run: TheQueriedRun) -> Json:
    record = services.cluster.runs.glance(uid_of(run)).record
    graph = services.cluster.catalog.topology(record.run.version)
    return Json({"lineage": lineage_of(record), "waves": inherited_waves(record, graph)})


@router.get("/page/items")
@requires("read", of_run)
def items(services: TheServices, run: TheQueriedRun, seq: Annotated[list[_Seq], Query(max_length=100)]) -> Json:
    return Json(item_values(services.cluster, uid_of(run), seq))


@router.get("/page/drawing")
@requires("read", of_run)
def drawing(services: TheServices, run: TheQueriedRun, inside: Annotated[list[str] | None, Query()] = None) -> Response:
    graph = services.cluster.catalog.topology(services.cluster.runs.glance(uid_of(run)).record.run.version)
    return Response(to_svg(_level(graph, inside or [])), media_type=_MEDIA_TYPES[".svg"])


@router.get("/page/question")
@requires("read", of_run)
def question_status(services: TheServices, run: TheQueriedRun, id: str) -> Json:
    return Json(status_of(services.cluster, uid_of(run), id))


@router.get("/page/actions")
@requires("read", "own_graphs")
async def audit_actions() -> Json:
    return Json(get_args(AuditAction))


@router.post("/page/plan")
@requires("read", "own_graphs")
def plan(text: Annotated[str, Body()], inside: Annotated[list[str] | None, Body()] = None) -> dict[str, Any]:
    made = plan_text(text)
    return as_json(made) | {"text": as_text(made), "svg": to_svg(_level(made.graph, inside or []))}


def _level(graph: Topology, path: list[str]) -> Topology:
    for name in path:
        spec = graph.specs.get(name)
        if spec is None or spec.graph is None:
            raise InvalidInput(f"the graph {graph.name!r} has no subgraph {name!r}")
        graph = spec.graph
    return graph
