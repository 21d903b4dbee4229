"""kombu's Redis transport, changed to use our endpoint, to take many messages at once, and to leave recovery to us."""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from multiprocessing.connection import wait
from queue import Empty
from typing import Any

import redis
from celery.worker import state as worker_state
from kombu.transport import redis as kombu_redis

from wavegraph.model.routing import PRIORITIES, priority_queue
from wavegraph.store.connections import FailoverError
from wavegraph.store.endpoint import Endpoint

logger = logging.getLogger("wavegraph")

_SILENCE_SECONDS = 3  # Redis answers our BLMPOP within one second, even when the queues are empty
_MOST_MESSAGES = 64  # in one reply, so that a worker with thousands of slots leaves some of a wave to the others

_Channel: Any = kombu_redis.Channel  # the stubs leave out all that we override
_Transport: Any = kombu_redis.Transport


class Channel(_Channel):  # type: ignore[misc]
    endpoint: Endpoint
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "endpoint")
    _reply_deadline = 0.0
    _idle_queues: frozenset[str] = frozenset()
    """The queues that have been passed over since they last gave a message."""

    free_slots: Callable[[], int] | None = None
    """A worker sets this. Without it, messages are taken one at a time."""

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

    def _brpop_start(self, *_: Any, **__: Any) -> None:
        """Ask for the messages of the most urgent queue that has any, and note the deadline for `check_reply`.

        This connection never returns to its pool, so it is here that it follows a failover.
        Test: test_a_failover_behind_one_name.
        """
        if not (queues := self._queue_cycle.consume(len(self.active_queues))):
            return
        connection = self.client.connection
        if connection.is_outdated():
            raise FailoverError("has a new primary")
        keys = _keys_of(self.global_keyprefix, *queues)
        self._in_poll, self._reply_deadline = connection, time.monotonic() + _SILENCE_SECONDS
        connection.send_command("BLMPOP", 1, len(keys), *keys, "RIGHT", "COUNT", self._count(queues))

    def _count(self, queues: list[str]) -> int:
        """How many messages to ask for: one for each free slot, up to a queue's share among those that are busy.

        Tests: test_a_worker_takes_a_message_for_each_free_slot_at_once, and test_busy_queues_share_the_free_slots.
        """
        if not self.free_slots:
            return 1
        busy = sum(queue not in self._idle_queues for queue in queues)
        share = math.ceil(self.qos.prefetch_count / max(busy, 1))
        return max(min(self.free_slots(), share, _MOST_MESSAGES), 1)

    def check_reply(self) -> None:
        """Raise if Redis has not answered our BLMPOP in time. kombu 5.6 would wait for ever on a dead connection.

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

    def _brpop_read(self, **_: Any) -> bool:
        """Read the reply, and deliver its messages. Their queue has had its turn, and goes behind the others."""
        connection = self.client.connection
        try:
            reply = connection.read_response()
        except self.connection_errors:
            connection.disconnect()
            raise
        finally:
            self._in_poll = None
        queues = self._queue_cycle.consume(len(self.active_queues))
        if not reply:
            self._idle_queues = frozenset(queues)
            raise Empty
        key, texts = reply[0].decode(), reply[1]
        queue = key.removeprefix(self.global_keyprefix).rsplit(self.sep, 1)[0]
        self._idle_queues = self._idle_queues.union(takewhile(queue.__ne__, queues)) - {queue}
        self._queue_cycle.rotate(queue)
        self._deliver_all(key, queue, texts)
        return True

    def _deliver_all(self, key: str, queue: str, texts: list[bytes]) -> None:
        """Hand messages to their consumer, or put them back at the front of their queue if this process is stopping.

        One that kombu cannot parse is dropped, since it would otherwise end the process.
        Tests: test_a_worker_that_is_asked_to_stop_starts_no_message,
        test_a_message_that_arrives_as_its_consumer_stops_keeps_its_place, and
        test_repeated_damaged_and_newer_messages_harm_nothing.
        """
        for index, text in enumerate(texts):
            if queue not in self.connection._callbacks or worker_state.should_stop is not None:
                self._create_client().rpush(key.removeprefix(self.global_keyprefix), *reversed(texts[index:]))
                return
            try:
                self.connection._deliver(json.loads(text.decode()), queue)
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                log_dropped(error)

    def _queue_bind(self, *_: Any) -> None:
        """Store no binding. Messages go straight to their queue, and a binding's key would never be deleted.

        Test: test_declaring_a_queue_writes_nothing.
        """


class Transport(_Transport):  # type: ignore[misc]
    Channel = Channel


@lru_cache(maxsize=64)
def _keys_of(prefix: str, *queues: str) -> list[str]:
    """The lists behind these queues, in the order in which to take from them."""
    return [prefix + priority_queue(queue, priority) for priority in PRIORITIES for queue in queues]


def log_dropped(error: BaseException) -> None:
    """Log that a message was dropped. If a run needed it, the sweep sends it again."""
    logger.error("dropped a message that cannot be used: %s: %.300s", type(error).__name__, error)
