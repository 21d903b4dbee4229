"""Sending tasks as members of a chord, and receiving the chords' callbacks."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from redis import TimeoutError as RedisTimeout

from wavegraph.broker import messages
from wavegraph.broker.transport import log_dropped
from wavegraph.model.routing import COORDINATORS, Send, priority_queue
from wavegraph.store.connections import FailoverError, borrowed, reply_to
from wavegraph.store.database import Database

_BLOCK_SECONDS = 1
_SILENCE_SECONDS = 3


class Chords:
    """A coordinator's use of the queues. After any error in `receive`, close it and open another."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: Any = None
        self._reply_deadline: float | None = None
        """Set while Redis has yet to answer our request for messages."""

    def send(self, sends: Sequence[Send]) -> None:
        """Push the tasks' messages in one round trip. It is not tried again, since the sweep finds what is missing."""
        queues: dict[str, list[str]] = {}
        for send in sends:
            queues.setdefault(priority_queue(send.queue, send.priority), []).append(messages.task_message(send))
        pushes = [("LPUSH", self._database.keys.queue(queue), *texts) for queue, texts in queues.items()]
        with borrowed(self._database.redis) as connection:
            connection.send_commands(pushes)
            replies = [reply_to(push, self._database.redis, connection) for push in pushes]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply

    def receive(self, seconds: float, most: int) -> list[str] | None:
        """The run uids in the messages that are waiting, or in the first to come within `seconds`, or else `None`."""
        until = time.monotonic() + seconds
        while True:
            deadline = self._reply_deadline = self._reply_deadline or self._ask(most)
            # Redis checks a command's own timeout only ten times a second, so the request outlives this call.
            if not self._connection.can_read(timeout=max(min(until, deadline) - time.monotonic(), 0.001)):
                if time.monotonic() > deadline:
                    raise RedisTimeout(f"no reply for {_SILENCE_SECONDS} s")
                return None
            self._reply_deadline = None
            if reply := self._connection.read_response():
                return [uid for text in reply[1] if (uid := _uid_in(text))]

    def close(self) -> None:
        """A message that is on its way is lost, and the sweep advances its run."""
        if connection := self._connection:
            self._connection = self._reply_deadline = None
            connection.disconnect()
            self._database.redis.connection_pool.release(connection)

    def _ask(self, most: int) -> float:
        """Ask for messages. Returns the time by which Redis must have answered."""
        queue = self._database.keys.queue(COORDINATORS)
        self._connection = self._connection or self._database.redis.connection_pool.get_connection()
        if self._connection.is_outdated():  # It never returns to its pool, so it is here that it follows a failover.
            raise FailoverError("has a new primary")
        self._connection.send_command("BLMPOP", _BLOCK_SECONDS, 1, queue, "RIGHT", "COUNT", most)
        return time.monotonic() + _SILENCE_SECONDS


def _uid_in(message: str) -> str | None:
    try:
        return messages.uid_to_wake(message)
    except Exception as error:  # The sweep advances the run all the same.
        log_dropped(error)
        return None
