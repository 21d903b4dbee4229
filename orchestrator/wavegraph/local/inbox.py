"""How nodes and callers, from any thread or loop, reach the thread that drives a run."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any

from wavegraph.model.facts import Journalled, Report
from wavegraph.model.values import Ref

_MOST_REPORTS = 256


@dataclass
class Message:
    fact: Any
    values: dict[Ref, str]
    private: dict[str, Any] = field(default_factory=dict)
    saved: Future[bool] | None = None
    """Its sender waits for this, which says whether the node is still wanted."""
    blocks_loop: bool = False


class Inbox:
    def __init__(self) -> None:
        self.is_stopping = False
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._closed: Future[bool] = Future()
        self._reports = 0

    def put(self, message: Message) -> None:
        message.fact.at = time.time()
        self._queue.put(message)

    def report(self, report: Report, values: dict[Ref, str]) -> bool:
        """A node's channel. One that emits faster than events are taken is held up, unless that would block a loop."""
        self._reports += 1
        is_on_loop = asyncio._get_running_loop() is not None
        if not isinstance(report, Journalled) and (is_on_loop or self._reports < _MOST_REPORTS):
            self.put(Message(report, values))
            return True
        saved: Future[bool] = Future()
        self.put(Message(report, values, saved=saved, blocks_loop=is_on_loop))
        wait([saved, self._closed], return_when=FIRST_COMPLETED)
        return saved.done() and saved.result()

    def nudge(self) -> None:
        self._queue.put(None)

    def stop(self) -> None:
        """Ask the driver to leave the run where it stands. This takes no lock, so a finalizer may call it."""
        self.is_stopping = True
        self.nudge()

    def take(self, timeout: float | None) -> list[Message]:
        """Whatever has arrived, so that one save covers all that finished during the last."""
        try:
            first = self._queue.get(timeout=None if timeout is None else min(max(timeout, 0), threading.TIMEOUT_MAX))
        except queue.Empty:
            return []
        return list(filter(None, [first, *(self._queue.get() for _ in range(self._queue.qsize()))]))

    def make_room(self) -> None:
        self._reports = 0

    def close(self) -> None:
        self._closed.set_result(True)
