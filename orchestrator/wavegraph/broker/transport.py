"""kombu's Redis transport and Celery's Redis backend, changed to use our endpoint and to leave recovery to us."""

from __future__ import annotations

import json
import logging
import time
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing.connection import wait
from queue import Empty
from typing import Any

import redis
from celery.backends.redis import RedisBackend
from celery.worker import state as worker_state
from kombu.transport import redis as kombu_redis

from wavegraph.store.connections import FailoverError
from wavegraph.store.endpoint import Endpoint

logger = logging.getLogger("wavegraph")

_SILENCE_SECONDS = 3  # Redis answers kombu's BRPOP within one second, even when the queues are empty

_Channel: Any = kombu_redis.Channel  # the stubs leave out all that we override
_Transport: Any = kombu_redis.Transport


class Channel(_Channel):  # type: ignore[misc]
    endpoint: Endpoint
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "endpoint")
    _reply_deadline = 0.0

    do_restore = False
    """Do not requeue running nodes' messages on disconnect. If Redis is down, kombu would dump them to a file.

    Test: test_the_message_of_a_running_node_is_not_put_back_when_its_connection_closes.
    """

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        """Connect through our endpoint. kombu's version also kills a worker after a Redis restart (5.7.0).

        Test: test_redis_is_killed_and_restarted_under_load.
        """
        pool = self.endpoint.pool()
        if asynchronous:
            channel = self

            class PolledConnection(pool.connection_class):  # type: ignore[name-defined, misc]
                def disconnect(self, *args: Any, **kwargs: Any) -> None:
                    super().disconnect(*args, **kwargs)
                    if channel._registered:  # the event loop must stop polling the closed socket
                        channel._on_connection_disconnect(self)

            pool.connection_class = PolledConnection
        return pool

    def _brpop_start(self, *args: Any, **kwargs: Any) -> None:
        """Ask for a message, and note the deadline that `check_reply` enforces.

        This connection never returns to its pool, so it is here that it follows a failover.
        Test: test_a_failover_behind_one_name.
        """
        if self.client.connection.is_outdated():
            raise FailoverError("has a new primary")
        self._reply_deadline = time.monotonic() + _SILENCE_SECONDS
        super()._brpop_start(*args, **kwargs)

    def check_reply(self) -> None:
        """Raise if Redis has not answered our BRPOP in time. kombu 5.6 would wait for ever on a dead connection.

        Test: test_connections_go_silent.
        """
        connection = self._in_poll
        if connection and time.monotonic() > self._reply_deadline and not wait([connection._sock], timeout=0):
            connection.disconnect()
            raise redis.TimeoutError(f"no reply for {_SILENCE_SECONDS} s")

    def close(self) -> None:
        """Give up on a reply that is overdue. kombu would wait for it for the socket's whole timeout.

        Test: test_closing_does_not_wait_for_a_primary_that_has_gone_silent.
        """
        with suppress(redis.TimeoutError):
            self.check_reply()
        super().close()

    def _brpop_read(self, **options: Any) -> Any:
        """Drop a message that kombu cannot parse, which would otherwise end the process.

        Test: test_repeated_damaged_and_newer_messages_harm_nothing.
        """
        try:
            return super()._brpop_read(**options)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            log_dropped(error)
            raise Empty from None

    def _queue_bind(self, *_: Any) -> None:
        """Store no binding. Messages go straight to their queue, and a binding's key would never be deleted.

        Test: test_declaring_a_queue_writes_nothing.
        """


class Transport(_Transport):  # type: ignore[misc]
    Channel = Channel

    def _deliver(self, message: dict[str, Any], queue: str) -> None:
        """Hand a message to its consumer, or put it back at the front of its queue if this process is stopping.

        Tests: test_a_worker_that_is_asked_to_stop_starts_no_message, and
        test_a_message_that_arrives_as_its_consumer_stops_keeps_its_place.
        """
        if queue in self._callbacks and worker_state.should_stop is None:
            super()._deliver(message, queue)
        else:
            channel = self.channels[0]
            key = channel._q_for_pri(queue, channel._get_message_priority(message, reverse=False))
            channel._create_client().rpush(key, json.dumps(message))


class Backend(RedisBackend):
    """A result backend that counts the members of chords, and stores nothing else."""

    app: Any

    def _create_client(self, **params: Any) -> redis.Redis:
        """Connect through our endpoint. Test: test_a_password_over_a_unix_socket."""
        return redis.Redis(connection_pool=self.app.endpoint.pool())

    def _get_key_for(self, *parts: Any) -> Any:
        """Add our prefix, which is not known until Redis has answered. Celery's `global_keyprefix` is read at once.

        Test: test_a_run_and_a_checkpoint_keep_to_one_slot.
        """
        return self.app.endpoint.keys.chord("").encode() + super()._get_key_for(*parts)  # type: ignore[misc]

    def mark_as_done(self, *args: Any, **kwargs: Any) -> None:
        """Count a member, and ignore any failure: its outcome is already stored, and the sweep will advance the run.

        Test: test_a_member_that_cannot_be_counted_is_no_error.
        """
        token = _is_counting.set(True)
        with suppress(Exception):
            super().mark_as_done(*args, **kwargs)
        _is_counting.reset(token)

    def chord_error_from_stack(self, *args: Any, **kwargs: Any) -> Any:
        """Store no error result for a callback that could not be sent, since nobody reads one.

        Test: test_a_callback_that_cannot_be_sent_leaves_no_traceback_and_no_result.
        """


def log_dropped(error: BaseException) -> None:
    """Log that a message was dropped. If a run needed it, the sweep sends it again."""
    logger.error("dropped a message that cannot be used: %s: %.300s", type(error).__name__, error)


# Celery logs a traceback for the failures that `mark_as_done` ignores. A user's own backend shares this logger.
_is_counting = ContextVar("wavegraph_is_counting", default=False)
logging.getLogger(RedisBackend.__module__).addFilter(lambda _: not _is_counting.get())
