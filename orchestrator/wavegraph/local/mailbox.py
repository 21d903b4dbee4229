"""How nodes and callers, from any thread or loop, reach the driver of a run."""

from __future__ import annotations

import asyncio
import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wavegraph.model.facts import Journalled, Report
from wavegraph.model.state import Ref
from wavegraph.nodes.threads import waitable

_MOST_REPORTS = 256


@dataclass(slots=True)
class Message:
    fact: Any
    values: dict[Ref, str]
    private: dict[str, Any] | None = None
    ack: Future[bool] | None = None
    """Its sender waits for this, which says whether the node is still wanted."""
    blocks_loop: bool = False


class Mailbox:
    def __init__(self, on_news: Callable[[], None] | None = None) -> None:
        """`on_news` is for a driver that is not waiting in `take`."""
        self.is_stopping = False
        self._on_news = on_news
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._closed: Future[bool] = Future()
        self._reports = 0

    @property
    def has_news(self) -> bool:
        return not self._queue.empty()

    def put(self, message: Message) -> None:
        message.fact.at = time.time()
        self._add(message)

    def report(self, report: Report, values: dict[Ref, str]) -> bool:
        """A node's channel. One that emits faster than events are taken is held up, unless that would block a loop."""
        self._reports += 1
        is_on_loop = asyncio._get_running_loop() is not None
        if not isinstance(report, Journalled) and (is_on_loop or self._reports < _MOST_REPORTS):
            self.put(Message(report, values))
            return True
        ack: Future[bool] = Future()
        self.put(Message(report, values, ack=ack, blocks_loop=is_on_loop))
        wait([ack, self._closed], return_when=FIRST_COMPLETED)
        return ack.done() and ack.result()

    def wake(self) -> None:
        self._add(None)

    def stop(self) -> None:
        """Have the run left where it stands. This takes no lock, so a finalizer may call it."""
        self.is_stopping = True
        self.wake()

    def take(self, timeout: float = math.inf) -> list[Message]:
        """Whatever has arrived, so that one save covers all that finished during the last."""
        arrived = []
        if self._queue.empty():
            with suppress(queue.Empty):
                arrived.append(self._queue.get(timeout=waitable(timeout)))
        for _ in range(self._queue.qsize()):
            arrived.append(self._queue.get())
        return list(filter(None, arrived))

    def make_room(self) -> None:
        self._reports = 0

    def close(self) -> None:
        self._on_news = None
        if not self._closed.done():
            self._closed.set_result(True)

    def _add(self, message: Message | None) -> None:
        self._queue.put(message)
        if tell := self._on_news:
            tell()
