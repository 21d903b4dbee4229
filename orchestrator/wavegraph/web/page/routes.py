"""The page's own routes. They are no part of the API, and may change with the page."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException, Query, Response

from wavegraph.client import AsyncClient
from wavegraph.exceptions import InvalidInput
from wavegraph.model.topology import Topology
from wavegraph.plan import as_json, as_text, plan_text
from wavegraph.web.page.drawing import to_svg

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FOR_SIGNING_IN = {"sign-in.js", "icon.svg", "style/base.css", "style/parts.css"}


def router(client: AsyncClient) -> APIRouter:
    """Drawing and planning are work for the processor, so they keep off the event loop."""
    routes = APIRouter(include_in_schema=False)
    files = {path.relative_to(_STATIC).as_posix(): path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES}

    @routes.get("/")
    def index() -> Response:
        return static("index.html")

    @routes.get("/static/{name:path}")
    def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=_MEDIA_TYPES[files[name].suffix])

    @routes.get("/sign-in")
    def sign_in() -> Response:
        return static("sign-in.html")

    @routes.get("/sign-in/{name:path}")
    def public(name: str) -> Response:
        if name not in _FOR_SIGNING_IN:
            raise HTTPException(404)
        return static(name)

    @routes.get("/page/drawing")
    async def drawing(run: str, inside: Annotated[list[str] | None, Query()] = None) -> Response:
        graph = (await (await client.get(run)).describe()).topology
        return Response(await asyncio.to_thread(to_svg, _level(graph, inside or [])), media_type="image/svg+xml")

    @routes.post("/page/plan")
    def plan(text: Annotated[str, Body()], inside: Annotated[list[str] | None, Body()] = None) -> dict[str, Any]:
        made = plan_text(text)
        return as_json(made) | {"text": as_text(made), "svg": to_svg(_level(made.graph, inside or []))}

    return routes


def _level(graph: Topology, path: list[str]) -> Topology:
    for name in path:
        spec = graph.specs.get(name)
        if spec is None or spec.graph is None:
            raise InvalidInput(f"the graph {graph.name!r} has no subgraph {name!r}")
        graph = spec.graph
    return graph
