"""The queue through which nodes and callers, on any thread or loop, reach the driver of a run."""

from __future__ import annotations

import asyncio
import math
import queue
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from wavegraph.local.clock import REAL_TIME, Clock
from wavegraph.model.facts import Journalled, Report, Sent
from wavegraph.model.state import Ref
from wavegraph.nodes.threads import in_thread

_MAX_PENDING_REPORTS = 256
_SIGNAL_SECONDS = 1
"""The main thread's longest wait. Ctrl-C does not end a wait if it reaches another thread, or comes just before it."""


@dataclass(slots=True)
class Message:
    fact: Any
    values: dict[Ref, str]
    private: dict[str, Any] = field(default_factory=dict, repr=False)
    ack: Future[bool] | None = None
    """Set if the sender waits until the fact is saved. The result says whether the node is still wanted."""
    blocks_loop: bool = False
    """Whether the sender waits on an event loop's thread."""


class Mailbox:
    def __init__(self, clock: Clock = REAL_TIME) -> None:
        self.clock = clock
        self.is_stopping = False
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._closed: Future[bool] = Future()
        self._pending_reports = 0

    def put(self, message: Message) -> None:
        message.fact.at = self.clock.now()
        self._queue.put(message)

    def report(self, report: Report, values: dict[Ref, str]) -> bool:
        """With `send`, the nodes' `ReportSink`. It waits until a journalled step or a sent task is saved.

        It also waits when nodes emit faster than the driver steps, unless that would block an event loop.
        """
        self._pending_reports += 1
        is_on_loop = asyncio._get_running_loop() is not None
        if not isinstance(report, Journalled | Sent) and (is_on_loop or self._pending_reports < _MAX_PENDING_REPORTS):
            self.put(Message(report, values))
            return True
        ack: Future[bool] = Future()
        self.put(Message(report, values, ack=ack, blocks_loop=is_on_loop))
        wait([ack, self._closed], return_when=FIRST_COMPLETED)
        return ack.done() and ack.result()

    def send(self, report: Report, values: dict[Ref, str]) -> Future[bool]:
        return in_thread(partial(self.report, report, values))

    @property
    def is_empty(self) -> bool:
        return self._queue.empty()

    def wake(self) -> None:
        """Make `take` return, even with no message."""
        self._queue.put(None)

    def stop(self) -> None:
        """Ask the driver to stop the run. This takes no lock, so a finalizer may call it."""
        self.is_stopping = True
        self.wake()

    def take(self, timeout: float = math.inf) -> list[Message]:
        """Wait for a message, and return all that have arrived, so that one save covers them. It may return early."""
        arrived = []
        is_main = threading.current_thread() is threading.main_thread()
        longest = _SIGNAL_SECONDS if is_main else threading.TIMEOUT_MAX
        with suppress(queue.Empty):
            arrived.append(self._queue.get(timeout=min(max(timeout, 0), longest)))
        arrived += [self._queue.get() for _ in range(self._queue.qsize())]
        return [message for message in arrived if message]

    def reset_backpressure(self) -> None:
        self._pending_reports = 0

    def close(self) -> None:
        """Release the nodes that wait for an ack, now and later."""
        if not self._closed.done():
            self._closed.set_result(True)
