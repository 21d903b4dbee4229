"""Where Redis is. The store, the broker and the result backend all connect through here, so a URL means one thing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.connection import parse_url
from redis.sentinel import Sentinel, SentinelConnectionPool

from wavegraph.exceptions import ConfigurationError
from wavegraph.model.settings import Settings

_SCHEMES = "redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://"
_DEFAULTS = {"protocol": 2, "socket_connect_timeout": 2, "socket_timeout": 10, "max_connections": 2**20}


@dataclass(frozen=True)
class Endpoint:
    shown: str
    """The URL without its credentials and options, for messages."""
    prefix: str
    options: dict[str, Any] = field(repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()
    master: str = ""

    @classmethod
    def of(cls, settings: Settings) -> Endpoint:
        if not settings.url:
            raise ConfigurationError(
                "no Redis URL is set. Set WAVEGRAPH_URL, such as redis://localhost:6379/0, or pass one. "
                "`wavegraph dev MODULE` starts a local cluster and prints its URL."
            )
        try:
            return cls._parse(settings.url.strip(), settings.prefix)
        except (ValueError, TypeError):  # whose text may quote the password
            raise ConfigurationError(
                f"the Redis URL is malformed. It must start with {_SCHEMES}, name a numeric port and database, "
                "and have special characters in its password percent-encoded."
            ) from None

    @classmethod
    def _parse(cls, url: str, prefix: str) -> Endpoint:
        parts = urlsplit(url)
        credentials, at, hosts = parts.netloc.rpartition("@")
        if "@" in parts.path + parts.fragment and parts.scheme != "unix":
            raise ValueError
        shown, sentinels, master = f"{parts.scheme}://{hosts}{parts.path}", [], ""
        if parts.scheme.endswith("+sentinel"):
            addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
            sentinels = [(each.hostname or "localhost", each.port or 26379) for each in addresses]
            master, _, database = parts.path.strip("/").partition("/")
            scheme = parts.scheme.removesuffix("+sentinel")
            parts = parts._replace(scheme=scheme, netloc=f"{credentials}{at}master", path=f"/{database}")
            url = parts.geturl()
        if parts.scheme != "unix":
            int(parts.path.strip("/") or 0)
        endpoint = cls(shown, prefix, _DEFAULTS | parse_url(url), tuple(sentinels), master)  # type: ignore[no-untyped-call]
        if not sentinels:
            endpoint.pool().make_connection()  # refuses an unknown option, and does not connect
        return endpoint

    def pool(self) -> redis.ConnectionPool:
        """Its connections never repeat a command: callers that may, do so themselves."""
        if not self.sentinels:
            return redis.ConnectionPool(**self.options)
        options = {name: value for name, value in self.options.items() if name not in ("host", "connection_class")}
        tls = {"ssl": True} if "connection_class" in self.options else {}
        for_sentinels = {name: value for name, value in options.items() if name.startswith("ssl_")} | tls
        for_sentinels |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        manager = Sentinel(
            self.sentinels, sentinel_kwargs={**for_sentinels, "socket_timeout": 1, "retry": None, "protocol": 2}
        )
        return SentinelConnectionPool(self.master, manager, **options, **tls)  # type: ignore[no-untyped-call]
