"""kombu's Redis transport and Celery's Redis backend, bent to our endpoint and to our way of recovering."""

from __future__ import annotations

import json
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty
from typing import Any

import redis
from cachetools import LRUCache
from celery.backends.redis import RedisBackend
from celery.worker import state as worker_state
from kombu.transport import redis as kombu_redis

from wavegraph.endpoint import Endpoint
from wavegraph.link import Link

logger = logging.getLogger("wavegraph")

_ORDERS_OF_QUEUES_KEPT = 32

_Channel: Any = kombu_redis.Channel  # the stubs leave out all that we override
_Transport: Any = kombu_redis.Transport


class Channel(_Channel):  # type: ignore[misc]
    endpoint: Endpoint
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "endpoint")
    _commands: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._packed: LRUCache[tuple[object, ...], list[bytes]] = LRUCache(_ORDERS_OF_QUEUES_KEPT)
        super().__init__(*args, **kwargs)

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

    def _brpop_start(self, timeout: float | None = None) -> None:
        """kombu encodes a key for each level of each queue before every message, which is slow with many graphs."""
        queues, connection = self._queue_cycle.consume(len(self.active_queues)), self.client.connection
        if not queues:
            return
        seconds = (self.brpop_timeout if timeout is None else timeout) or 0
        if (command := self._packed.get(key := (seconds, *queues))) is None:
            lines = [self._q_for_pri(queue, level) for level in self.priority_steps for queue in queues]
            command = connection.pack_command("BRPOP", *(self.global_keyprefix + line for line in lines), seconds)
            self._packed[key] = command
        self._in_poll, self._brpop_sent_at = connection, time.monotonic()
        connection.send_packed_command(command)

    def _brpop_read(self, **options: Any) -> Any:
        """A message that kombu cannot parse would end the process."""
        try:
            return super()._brpop_read(**options)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            log_dropped(error)
            raise Empty from None

    def _queue_bind(self, *_: Any) -> None:
        """Messages go straight to their queue. Bindings would stay for ever, and a full Redis would refuse them."""

    def _restore(self, *_: Any, **__: Any) -> None:
        """kombu would put back the messages of running nodes and, if Redis is away, dump them into a file."""


class Transport(_Transport):  # type: ignore[misc]
    Channel = Channel

    def _deliver(self, message: dict[str, Any], queue: str) -> None:
        """A process that is stopping may get one more message. It goes back to the head of its line, not the tail."""
        if queue in self._callbacks and worker_state.should_stop is None:
            super()._deliver(message, queue)
        else:
            channel = self.channels[0]
            line = channel._q_for_pri(queue, channel._get_message_priority(message, reverse=False))
            channel._create_client().rpush(line, json.dumps(message))


class Backend(RedisBackend):
    """Counts chords, and stores nothing else."""

    app: Any
    chord_expires: int

    def _create_client(self, **params: Any) -> Link:
        return Link(self.app.endpoint.pool())

    def set_chord_size(self, group_id: str, chord_size: int) -> None:
        """Celery first clears what an earlier chord of that id has left. Ours are never used twice."""
        self.client.set(self.get_key_for_group(group_id, ".s"), chord_size, ex=self.chord_expires)

    def restore_group(self, *_: Any, **__: Any) -> None:
        """Only a chord of groups has one stored, so looking for it would be a wasted trip."""

    def _chord_claim_extend_script(self, **_: Any) -> bool:
        """A wasted trip too: it guards against a second callback, which does us no harm."""
        return True

    def ensure(self, fun: Any, args: Any, **policy: Any) -> Any:
        """One try. Celery's twenty would hold up a coordinator for as many seconds."""
        return fun(*args)

    def mark_as_done(self, *args: Any, **kwargs: Any) -> None:
        """The outcome is stored by now. If the callback is lost, the sweep advances the run, so it is no news."""
        token = _is_counting.set(True)
        with suppress(Exception):
            super().mark_as_done(*args, **kwargs)
        _is_counting.reset(token)

    def chord_error_from_stack(self, *args: Any, **kwargs: Any) -> Any:
        """Celery would store the error as the callback's result, which nobody reads."""


def log_dropped(error: BaseException) -> None:
    """If the message was ours, the sweep replaces it."""
    logger.error("dropped a message that cannot be used: %s: %.300s", type(error).__name__, error)


_is_counting = ContextVar("wavegraph_is_counting", default=False)
logging.getLogger(RedisBackend.__module__).addFilter(lambda _: not _is_counting.get())
# kombu replaces a silent connection by itself. If Redis is really away, we say so.
logging.getLogger(kombu_redis.__name__).addFilter(lambda record: "got no reply" not in str(record.msg))
