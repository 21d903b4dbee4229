"""Gives the outbox's messages to their handlers, between two advances. So a handler may only make short calls to Redis.

A handler gets one message at least once. Messages may be late and out of order, even those of one run. If a handler
raises, it gets the message again a few seconds later, and the other messages go on meanwhile.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from cachetools import LRUCache

from wavegraph.coordinator.jobs.bulk import BulkJob
from wavegraph.coordinator.jobs.children import ChildRuns
from wavegraph.coordinator.jobs.series import Turns
from wavegraph.exceptions import DamagedRecord, WavegraphError
from wavegraph.model.bulk import BULK_TURNS
from wavegraph.model.formats import NewerFormat
from wavegraph.model.outbox import CACHE_EXPIRY, CHILDREN, SIGNALS, TURNS, Topic
from wavegraph.store.cache import CacheStore
from wavegraph.store.database import Database
from wavegraph.store.outbox import Entry, Outbox
from wavegraph.store.signals import Signals

logger = logging.getLogger("wavegraph")

_PROBLEMS_REMEMBERED = 1_000


def handlers(database: Database, seconds: float) -> dict[Topic[Any], Callable[[Any], object]]:
    return {
        SIGNALS: Signals(database).match,
        CHILDREN: ChildRuns(database).reconcile,
        TURNS: Turns(database).reconcile,
        CACHE_EXPIRY: CacheStore(database).expire,
        BULK_TURNS: BulkJob(database, seconds).take_turn,
    }


class Relay:
    def __init__(self, database: Database, seconds: float) -> None:
        self.is_behind = False
        """The last delivery used up its `seconds`, and left messages for the next."""
        self._seconds = seconds
        self._database = database
        self._outbox = Outbox(database)
        self._handlers = {topic.name: (topic, handle) for topic, handle in handlers(database, seconds).items()}
        self._logged: LRUCache[str, bool] = LRUCache(_PROBLEMS_REMEMBERED)

    def route(self, topic: Topic[Any], handle: Callable[[Any], object]) -> None:
        """Give a topic's messages to another handler."""
        self._handlers[topic.name] = topic, handle

    def deliver(self) -> int:
        """Deliver due messages until the time is up, and return how many were tried. An outage of Redis is raised."""
        with self._database.replicated():
            entries = self._outbox.take()
            untried, delivered, until = deque(entries), [], time.monotonic() + self._seconds
            while untried:
                if self._is_delivered(entry := untried.popleft()):
                    delivered.append(entry)
                if time.monotonic() >= until:
                    break
        self._outbox.acknowledge(delivered, untried)  # If a failover loses this, they only come again.
        self.is_behind = bool(untried)
        return len(entries) - len(untried)

    def _is_delivered(self, entry: Entry) -> bool:
        try:
            self._handle(entry)
        except Exception as error:
            self._database.now()  # This raises if Redis is away. One that is only full still takes other messages.
            fate = (
                f"is left to {error.left_to} coordinator"
                if isinstance(error, NewerFormat)
                else "will be delivered again"
            )
            if (problem := f"a message of the outbox on {entry.topic!r} {fate}: {error}") not in self._logged:
                logger.error("%s", problem, exc_info=not isinstance(error, WavegraphError))
            self._logged[problem] = True
            return False
        return True

    def _handle(self, entry: Entry) -> None:
        if entry.topic not in self._handlers:
            raise NewerFormat("this release does not know the topic. Upgrade wavegraph.")
        topic, handle = self._handlers[entry.topic]
        try:
            messages = topic.codec.load_stamped(entry.text)
        except NewerFormat:
            raise
        except DamagedRecord as error:
            logger.error("%s, and is dropped", error)
            return
        for message in messages:
            handle(message)
