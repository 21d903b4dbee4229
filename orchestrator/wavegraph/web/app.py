"""`create_app`: the API as an ASGI app."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from wavegraph.client import AsyncClient, cluster_of
from wavegraph.client.stream_tokens import Signer
from wavegraph.exceptions import ConfigurationError
from wavegraph.web import (
    audit,
    blobs,
    bulk,
    cache,
    cluster,
    end_users,
    finding,
    metrics,
    page,
    pauses,
    problems,
    runs,
    schedules,
    series,
    session,
    signals,
)
from wavegraph.web.access import Access
from wavegraph.web.guard import Guard
from wavegraph.web.openapi import Api
from wavegraph.web.query_tokens import hide_from_access_log
from wavegraph.web.schemas import refuse_unknown_parameters
from wavegraph.web.services import Services
from wavegraph.web.shutdown import Shutdown
from wavegraph.web.streams import Streams


def create_app(
    client: AsyncClient | None = None,
    *,
    token: str | None = None,
    read_token: str | None = None,
    signal_token: str | None = None,
    hosts: Iterable[str] | None = None,
    tokens: Mapping[str, Mapping[str, Any]] | None = None,
    origins: Iterable[str] | None = None,
) -> FastAPI:
    """Serve it, or mount it under any path. What is not given comes from the `WAVEGRAPH_*` variables."""
    client = AsyncClient() if client is None else client
    if not isinstance(client, AsyncClient):
        raise ConfigurationError(f"create_app takes an AsyncClient, not {type(client).__name__}")
    access = Access.read(
        api_token=token,
        api_read_token=read_token,
        api_signal_token=signal_token,
        api_tokens=tokens,
        api_hosts=hosts,
        api_origins=origins,
    )
    app = Api(
        title="wavegraph",
        version=version("wavegraph"),
        openapi_url="/v1/openapi.json",
        docs_url=None,  # these pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    store = cluster_of(client)
    app.state.services = Services(client, store, access, Streams(store), Shutdown())
    modules = (runs, finding, bulk, signals, blobs, series, schedules, pauses, cache, audit, cluster, session)
    for module in (*modules, end_users):
        app.include_router(module.router, prefix="/v1", dependencies=[Depends(refuse_unknown_parameters)])
    app.include_router(metrics.router)
    app.include_router(page.router)
    problems.install(app)
    app.add_middleware(Guard, access=access, signer=Signer.read(), rule_for=app.rule_for)
    app.add_middleware(end_users.Cors, origins=access.api_origins)
    hide_from_access_log()
    return app
