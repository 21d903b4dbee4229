"""Sending tasks as members of a chord, and receiving the chords' callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from celery import Task
from kombu import Consumer, Producer, Queue
from kombu.exceptions import KombuError
from redis import RedisError

from wavegraph.broker.app import App
from wavegraph.broker.messages import wake_message
from wavegraph.broker.transport import log_dropped
from wavegraph.model.formats import BASE_FORMAT, check_format
from wavegraph.model.routing import COORDINATORS, Send

CONNECTION_ERRORS = (RedisError, KombuError)

NODE_TASK = "wavegraph.node"
CALLBACK = "wavegraph.advance"


class Callback(Task):  # type: ignore[type-arg]
    """The task that a chord's last member sends. Coordinators consume it, so it needs no free slot on a worker."""

    name = CALLBACK

    def apply_async(self, args: Any = None, *_: Any, **__: Any) -> Any:
        """Push a minimal message. This override is for speed: Celery's way costs a chain an eighth more CPU time."""
        app: Any = self.app
        app.backend.client.lpush(app.endpoint.keys.queue(COORDINATORS), wake_message(uid=args[-1], task=CALLBACK))


class Chords:
    """One connection to the broker. After any error, close it and open another."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._connection: Any = app.connection_for_write()
        self._connection.ensure_connection(max_retries=0)
        self._producer: Any = Producer(self._connection.default_channel)

    def send(self, sends: Sequence[Send]) -> None:
        """Send each task by itself, as a member of its chord.

        Celery's `chord()` cannot send one member again under the same ids, and it leaks a subscription for each.
        The script that asked for the messages has stored the chords' sizes.
        """
        can_batch = len(sends) > 1 and hasattr(
            self._producer, "batch"
        )  # From kombu 5.7, one round trip takes them all.
        with self._producer.batch() if can_batch else nullcontext():
            for send in sends:
                self._publish(send)

    def listen(self, advance: Callable[[str], object]) -> None:
        """Subscribe to the coordinators' queue. `wait` then calls `advance` with the run uid in each message."""

        def receive(message: Any) -> None:
            try:
                (found, *arguments), *_ = message.decode()
                check_format(found, "it")
                [uid] = arguments
            except Exception as error:  # the sweep advances the run all the same
                log_dropped(error)
            else:
                advance(str(uid))

        queue = Queue(COORDINATORS, no_declare=True)
        Consumer(self._connection.default_channel, [queue], no_ack=True, on_message=receive, accept=["json"]).consume()

    def wait(self, seconds: float) -> bool:
        """Handle one message, waiting up to `seconds` for it. Returns whether one came."""
        try:
            self._connection.drain_events(timeout=max(seconds, 0.001))
        except TimeoutError:
            self._connection.default_channel.check_reply()
            return False
        return True

    def close(self) -> None:
        with suppress(Exception):
            self._connection.collect()

    def _publish(self, send: Send) -> None:
        callback = {"task": CALLBACK, "args": [BASE_FORMAT, send.uid], "kwargs": {}, "options": {}, "immutable": True}
        amqp: Any = self._app.amqp
        message = amqp.as_task_v2(
            f"{send.uid}-{send.task_id}",
            NODE_TASK,
            (BASE_FORMAT, send.uid, send.task_id),
            group_id=send.chord or None,
            group_index=send.position,
            chord=callback if send.chord else None,
            ignore_result=True,
            argsrepr="",
            kwargsrepr="",
        )
        amqp.send_task_message(
            self._producer,
            NODE_TASK,
            message,
            queue=send.queue,
            priority=send.priority,
            headers={"stamp": send.stamp} | ({"traceparent": send.traceparent} if send.traceparent else {}),
            declare=[],
            retry=False,
        )
