"""The process that serves the app."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from starlette.types import Receive, Scope, Send

from wavegraph.client import AsyncClient
from wavegraph.exceptions import ConfigurationError
from wavegraph.web.access import Access
from wavegraph.web.app import create_app
from wavegraph.web.guard import PEER
from wavegraph.web.shutdown import Shutdown

_GRACE_SECONDS = 3


class Server(uvicorn.Server):
    """It listens as soon as it is made, so that its `address` is known even if the port was left to the system."""

    def __init__(self, client: AsyncClient, host: str, port: int) -> None:
        access = Access.read()
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            is_exposed = not ip_address(address[0]).is_loopback
            if is_exposed and not access.callers:
                raise ConfigurationError(f"other machines can reach {host}, so set WAVEGRAPH_API_TOKEN first")
            self._socket = socket.create_server(address[:2], family=family)
        except (OSError, UnicodeError) as error:
            raise ConfigurationError(f"cannot listen on {host}:{port}: {error}. See --host and --port.") from None
        # Without this, a small event waits for the previous one's ACK. asyncio sets it only on sockets that it creates.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"
        app = create_app(client, hosts=access.api_hosts or ["*" if is_exposed else host])
        self._shutdown: Shutdown = app.state.services.shutdown
        super().__init__(
            uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=_GRACE_SECONDS)
        )
        self.config.load()
        forwarded = self.config.loaded_app  # It replaces a trusted proxy's address with that of the proxy's client.

        async def noting_peer(scope: Scope, receive: Receive, send: Send) -> None:
            await forwarded({**scope, PEER: scope.get("client")}, receive, send)

        self.config.loaded_app = noting_peer

    def serve_forever(self) -> None:
        self.run([self._socket])

    @contextmanager
    def in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self.serve_forever, name="wavegraph-api", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._shutdown.begin()
        await super().shutdown(sockets)
