"""The command that serves the API and the page."""

from __future__ import annotations

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.options import Prefix, Url
from wavegraph.cli.output import show
from wavegraph.exceptions import ConfigurationError

if TYPE_CHECKING:
    from wavegraph.client import AsyncClient
    from wavegraph.web.server import Server

PORT = 8421


def serve(
    host: Annotated[str, typer.Option(help="Beyond loopback it needs WAVEGRAPH_API_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = PORT,
    url: Url = None,
    prefix: Prefix = None,
) -> None:
    """Serve the HTTP API, the page and the metrics, and print their address."""
    from wavegraph.observe.logs import log_to_stderr

    server = server_for(url, prefix, host, port)
    log_to_stderr()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises its signal again, once it has stopped
    with suppress(KeyboardInterrupt):
        show(server.address)
        server.serve_forever()


@contextmanager
def serve_in_background(url: str, prefix: str, port: int | None, blobs: str | None = None) -> Iterator[str]:
    """Serve on loopback for `dev`, which also works without it. Yields a line with the address, or why it is off."""
    try:
        server = server_for(url, prefix, "127.0.0.1", _usual_or_any_port() if port is None else port, blobs, archive="")
    except ConfigurationError as error:
        if port is not None:
            raise
        yield f"The page and the API are off: {error}"
    else:
        with server.in_background():
            yield f"The page and the API are at {server.address}"


def server_for(
    url: str | None, prefix: str | None, host: str, port: int, blobs: str | None = None, archive: str | None = None
) -> Server:
    from wavegraph.client import AsyncClient
    from wavegraph.extras import needing

    with needing("web"):
        from wavegraph.web.server import Server
    client = AsyncClient(url, prefix=prefix, blobs=blobs, archive=archive)
    _check_settings(client)
    return Server(client, host, port)


def _check_settings(client: AsyncClient) -> None:
    """Refuse a malformed setting or a missing extra now, or the server would be ready and fail its requests."""
    from wavegraph.blobs.stores import store_at
    from wavegraph.client.asynchronous import cluster_of
    from wavegraph.store.archived import ArchivedRuns
    from wavegraph.values import encryption

    cluster = cluster_of(client)
    encryption.key_ids()
    if cluster.settings.blobs:
        store_at(cluster.settings.blobs)
    if cluster.settings.archive:
        _ = ArchivedRuns(cluster.database, cluster.settings.archive).archive


def _usual_or_any_port() -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", PORT)):
        return PORT
    return 0
