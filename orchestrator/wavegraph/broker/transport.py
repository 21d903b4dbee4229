"""kombu's Redis transport and Celery's Redis backend, bent to our endpoint and to our way of recovering."""

from __future__ import annotations

import logging
from queue import Empty
from typing import Any

import redis
from celery.backends.redis import RedisBackend
from kombu.transport import redis as kombu_redis

from wavegraph.endpoint import Endpoint

logger = logging.getLogger("wavegraph")

_Channel: Any = kombu_redis.Channel  # the stubs leave out all that we override


class Channel(_Channel):  # type: ignore[misc]
    endpoint: Endpoint
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "endpoint")
    _commands: Any = None

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        """kombu's own way reads a connection that is gone after Redis restarts, and that kills the worker (5.7.0)."""
        pool = self.endpoint.pool()
        if asynchronous:
            channel = self

            class Watched(pool.connection_class):  # type: ignore[name-defined, misc]
                def disconnect(self, *args: Any, **kwargs: Any) -> None:
                    super().disconnect(*args, **kwargs)
                    if channel._registered:  # the event loop must stop polling its socket
                        channel._on_connection_disconnect(self)

            pool.connection_class = Watched
        return pool

    def _create_client(self, asynchronous: bool = False) -> Any:
        """kombu builds a client for every command, which costs more than the command."""
        if asynchronous:
            return super()._create_client(asynchronous=True)
        if self._commands is None or self._commands.connection_pool is not self.pool:
            self._commands = super()._create_client()
        return self._commands

    def _brpop_read(self, **options: Any) -> Any:
        """A message that kombu cannot parse would end the process. The sweep replaces it."""
        try:
            return super()._brpop_read(**options)
        except (ValueError, TypeError, KeyError) as error:
            logger.error("dropped a damaged message: %s: %s", type(error).__name__, error)
            raise Empty from None


class Transport(kombu_redis.Transport):
    Channel = Channel


class Backend(RedisBackend):
    """Counts chords, and stores nothing else."""

    app: Any

    def _get_pool(self, **params: Any) -> redis.ConnectionPool:
        endpoint: Endpoint = self.app.conf.broker_transport_options["endpoint"]
        return endpoint.pool()

    def on_task_call(self, producer: Any, task_id: str) -> None:
        """Celery would subscribe to each result and, since nobody fetches one, never unsubscribe."""

    def mark_as_failure(self, *args: Any, **kwargs: Any) -> None:
        """A task whose process died is sent again under its id. Counted now, it would cost the chord its callback."""
