"""The command that serves the API and the page."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from wavegraph.cli.options import Prefix, Url
from wavegraph.cli.output import show
from wavegraph.exceptions import ConfigurationError

if TYPE_CHECKING:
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
    show(server.address)
    server.serve_forever()


def server_for(url: str | None, prefix: str | None, host: str, port: int) -> Server:
    from wavegraph.client import AsyncClient

    try:
        from wavegraph.web.server import Server
    except ModuleNotFoundError as error:
        raise ConfigurationError(f"the API needs {error.name}: pip install 'wavegraph[web]'") from None
    return Server(AsyncClient(url, prefix=prefix), host, port)
