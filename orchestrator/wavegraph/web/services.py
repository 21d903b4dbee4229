"""What the routes of one app share, and how a route asks for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from wavegraph.client import AsyncClient
from wavegraph.client.cluster import ClusterStore
from wavegraph.web.access import Access
from wavegraph.web.shutdown import Shutdown
from wavegraph.web.streams import Streams


@dataclass(frozen=True)
class Services:
    client: AsyncClient
    cluster: ClusterStore
    """The store behind the client, for what only a server needs. Its calls block, so they belong on a thread."""
    access: Access
    streams: Streams
    shutdown: Shutdown


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _client(request: Request) -> AsyncClient:
    return (await _services(request)).client


TheServices = Annotated[Services, Depends(_services)]
TheClient = Annotated[AsyncClient, Depends(_client)]
