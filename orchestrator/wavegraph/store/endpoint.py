"""Where Redis is. The store, the broker and the result backend all connect through here, so a URL means one thing."""

from __future__ import annotations

import logging
import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import redis
from redis.sentinel import MasterNotFoundError, SentinelConnectionPool

from wavegraph.exceptions import ConfigurationError, RedisUnavailable
from wavegraph.settings import Settings
from wavegraph.store.connections import FailoverError, Primary, following
from wavegraph.store.keys import Keys
from wavegraph.store.sentinels import SentinelPrimary
from wavegraph.store.slot import Slot
from wavegraph.store.url import malformed, read_url

logger = logging.getLogger("wavegraph")

RECONNECT_SECONDS = 0.2

_QUIET_SECONDS = 3
_REMINDER_SECONDS = 60
_CLUSTER_MODE = (
    "is in cluster mode, but its primary was not found. Name a node by host and port, let the user run CLUSTER SLOTS, "
    "and restart this process if the mode has changed"
)
_UNFIT = {  # words of a server's error, and what they say about the server
    "DB index is out of range": "has no database of that number. Correct the URL",
    "user_script:1: unexpected symbol near '#'": "is too old. Upgrade it to 7.0 or later",
    "not allowed in cluster mode": "is in cluster mode, which has only database 0. Correct the URL",
    "hash to the same slot": _CLUSTER_MODE,
    "non local key in a cluster": _CLUSTER_MODE,
}
_DEFAULTS = {"protocol": 2, "socket_connect_timeout": 2, "socket_timeout": 10, "max_connections": 2**20}


@dataclass(frozen=True)
class Endpoint:
    shown: str
    """The URL without its credentials and options, for messages."""
    prefix: str
    options: dict[str, Any] = field(repr=False)
    sentinels: tuple[tuple[str, int], ...] = ()
    master: str = ""
    wait_for_replicas: int = 0

    @classmethod
    def of(cls, settings: Settings) -> Endpoint:
        if not settings.url:
            raise ConfigurationError(
                "no Redis URL is set. Set WAVEGRAPH_URL, such as redis://localhost:6379/0, or pass one. "
                "`wavegraph dev MODULE` starts a local cluster and prints its URL."
            )
        url = read_url(settings.url)
        options = _DEFAULTS | url.options
        endpoint = cls(url.shown, settings.prefix, options, url.sentinels, url.master, settings.wait_for_replicas)
        try:
            endpoint.pool().make_connection()  # refuses an option that does not suit the scheme, and does not connect
        except (ValueError, TypeError):
            raise malformed() from None
        return endpoint

    @cached_property
    def keys(self) -> Keys:
        return Keys(self.key_prefix)

    @cached_property
    def slot(self) -> Slot | None:
        """`None` behind Sentinel or a Unix socket, where cluster mode is not supported."""
        return None if self.sentinels or "path" in self.options else Slot(self.prefix, self.options)

    def key_prefix(self) -> str:
        """The prefix, as a hash tag if the server is in cluster mode. The first call asks the server."""
        return self.slot.tag if self.slot and self.slot.is_clustered() else self.prefix

    @cached_property
    def primary(self) -> Primary:
        if not self.sentinels:
            return self.slot or Primary()
        options = {name: value for name, value in self.options.items() if name.startswith("ssl_")}
        options |= {name: self.options.get(f"sentinel_{name}") for name in ("username", "password")}
        options |= {"ssl": "connection_class" in self.options, "socket_timeout": 1, "socket_connect_timeout": 1}
        return SentinelPrimary(self.sentinels, self.master, options | {"retry": None, "protocol": 2})

    def pool(self) -> redis.ConnectionPool:
        """A new connection pool. Its connections never retry a command, since only the caller knows if that is safe."""
        if not self.sentinels:
            pool = redis.ConnectionPool(**self.options)
            if self.slot:
                pool.connection_class = self.slot.following(pool.connection_class)
            return following(self.primary, pool)
        left_out = ("host", "connection_class", "sentinel_username", "sentinel_password")
        options = {name: value for name, value in self.options.items() if name not in left_out}
        tls = {"ssl": True} if "connection_class" in self.options else {}
        pool = SentinelConnectionPool(self.master, self.primary, **options, **tls)  # type: ignore[no-untyped-call]
        return following(self.primary, pool)

    def unavailable(self, error: Exception) -> RedisUnavailable:
        """Turn an error of redis-py or kombu into one that tells people what is wrong."""
        if isinstance(error, RedisUnavailable):
            return error
        if isinstance(error.__cause__, redis.RedisError):  # kombu wraps some
            error = error.__cause__
        if isinstance(error, redis.OutOfMemoryError) or str(error).startswith("OOM"):
            problem = "is full. Raise its maxmemory, or delete runs"
        elif isinstance(error, redis.AuthenticationError):
            problem = "did not accept the URL's user and password"
        elif isinstance(error, MasterNotFoundError):  # whose text lists the sentinels' connections
            problem = f"cannot be reached: no sentinel names a live master {self.master!r}"
        elif isinstance(error, FailoverError):
            problem = str(error)
        elif flaw := flaw_of_server(error):
            problem = flaw
        else:
            problem = f"{'refused' if isinstance(error, redis.ResponseError) else 'cannot be reached'}: {error}"
        return RedisUnavailable(f"Redis at {self.shown} {problem}")


def flaw_of_server(error: Exception) -> str | None:
    """Why the URL's server can never be used, if `error` shows that."""
    if isinstance(error, redis.exceptions.MovedError | redis.exceptions.ClusterError):
        return _CLUSTER_MODE
    return next((flaw for words, flaw in _UNFIT.items() if words in str(error)), None)


class Outage:
    """Logs an outage of Redis once, however many tries it takes and however many threads notice."""

    def __init__(self) -> None:
        self._latest = self._logged = -math.inf

    def note(self, error: RedisUnavailable) -> None:
        self._latest = now = time.monotonic()
        if now - self._logged > _REMINDER_SECONDS:
            self._logged = now
            logger.warning("%s. Trying again.", str(error).rstrip("."))

    def note_success(self) -> None:
        """Log the end of the outage once errors have stopped for a while. A full Redis accepts only some commands."""
        if self._logged > -math.inf and time.monotonic() - self._latest > _QUIET_SECONDS:
            self._logged = -math.inf
            logger.info("Redis is working again")
