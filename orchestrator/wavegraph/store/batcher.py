"""Sends the script calls of all the tasks in one process, as many in a round trip as are waiting.

One round trip is under way at a time, and the calls that arrive meanwhile are the next batch. So a lone call never
waits, and batches grow with the load and with the distance to Redis.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakSet

from wavegraph.exceptions import RedisUnavailable
from wavegraph.store.calls import Call
from wavegraph.store.database import Database
from wavegraph.store.endpoint import RECONNECT_SECONDS, Outage
from wavegraph.store.parts import BUDGET
from wavegraph.store.scripts import load_script

T = TypeVar("T")

_READERS = 8


class Reply(Future[T]):
    """The future of some work in Redis, which is sure to begin only once somebody asks for it. It cannot be cancelled.

    A thread that calls `result` does the work itself if it can, which saves two thread switches. `start` leaves the
    work to another thread, and so does `add_done_callback`, which is how an event loop waits. Callbacks must not block.
    """

    def __init__(self, work_here: Callable[[Reply[T]], None], work_elsewhere: Callable[[Reply[T]], None]) -> None:
        super().__init__()
        self._work_here, self._work_elsewhere = work_here, work_elsewhere
        self.set_running_or_notify_cancel()

    def start(self) -> None:
        if not self.done():
            self._work_elsewhere(self)

    def result(self, timeout: float | None = None) -> T:
        if not self.done():
            (self._work_here if timeout is None else self._work_elsewhere)(self)
        return super().result(timeout)

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        super().add_done_callback(fn)
        self.start()

    def settle(self, outcome: Callable[[], T]) -> None:
        try:
            value = outcome()
        except Exception as error:
            self.set_exception(error)
        else:
            self.set_result(value)


def settled(value: T) -> Reply[T]:
    """A reply that took no work."""
    reply: Reply[T] = Reply(lambda _: None, lambda _: None)
    reply.set_result(value)
    return reply


@dataclass(slots=True)
class _Entry:
    order: Hashable
    call: Call
    decode: Callable[[Any], Any]
    reply: Reply[Any]


class Batcher:
    def __init__(self, database: Database, outage: Outage | None = None) -> None:
        """With an `outage` to note it in, work is repeated until Redis takes it. Otherwise it raises."""
        self._database = database
        self._outage = outage
        self._reset()
        _batchers.add(self)

    def submit(self, order: Hashable, call: Call, decode: Callable[[Any], T]) -> Reply[T]:
        """Queue a call. Those with the same `order` take effect in turn. `decode` must not block."""
        load_script(call.script)  # It may have to open files. An error belongs to this caller, and not to the sender.
        reply: Reply[T] = Reply(self._send_here, self._send_elsewhere)
        with self._lock:
            self._waiting.setdefault(order, deque()).append(_Entry(order, call, decode, reply))
        return reply

    def blocking(self, operation: Callable[[], T]) -> Reply[T]:
        """Work that may take several round trips, such as reading large values. A few threads do it for a loop."""
        unbegun = threading.Lock()

        def work(reply: Reply[T]) -> None:
            if unbegun.acquire(blocking=False):
                reply.settle(partial(self._through_outages, operation))

        def delegate(reply: Reply[T]) -> None:
            self._readers.submit(work, reply)

        return Reply(work, delegate)

    def _reset(self) -> None:
        """Start with nothing. A forked child does so, since its parent sends what was waiting."""
        self._lock = threading.Lock()
        self._waiting: dict[Hashable, deque[_Entry]] = {}
        self._is_sending = False
        """Some thread has the turn to send. It gives the turn up only when nothing is waiting."""
        self._turns: SimpleQueue[None] | None = None
        """Gives the turn to our own thread, once there is one."""
        self._resume_at = 0.0
        self._readers = ThreadPoolExecutor(_READERS, "wavegraph-reader")

    def _through_outages(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                return operation()
            except RedisUnavailable as error:
                if not self._outage:
                    raise
                self._outage.note(error)
                time.sleep(RECONNECT_SECONDS)

    def _take_turn(self) -> bool:
        with self._lock:
            was_free, self._is_sending = not self._is_sending, True
        return was_free

    def _keep_turn(self) -> bool:
        with self._lock:
            self._is_sending = bool(self._waiting)
            return self._is_sending

    def _send_here(self, reply: Reply[Any]) -> None:
        if not self._take_turn():
            return
        try:
            while not reply.done():
                self._send_batch()
        finally:
            if self._keep_turn():  # This thread has a node to run.
                self._pass_turn()

    def _send_elsewhere(self, _: Reply[Any]) -> None:
        if self._take_turn():
            self._pass_turn()

    def _pass_turn(self) -> None:
        if self._turns is None:
            turns: SimpleQueue[None] = SimpleQueue()
            try:
                threading.Thread(target=self._serve, args=[turns], name="wavegraph-batcher", daemon=True).start()
            except RuntimeError:  # The process may have no more threads, and others rely on whoever has the turn.
                self._send_all()
                return
            self._turns = turns
        self._turns.put(None)

    def _serve(self, turns: SimpleQueue[None]) -> None:
        while True:
            turns.get()
            self._send_all()

    def _send_all(self) -> None:
        while self._keep_turn():
            self._send_batch()

    def _send_batch(self) -> None:
        if (pause := self._resume_at - time.monotonic()) > 0:
            time.sleep(pause)
        batch = self._take_batch()
        try:
            replies = self._send([entry.call for entry in batch])
        except BaseException as error:  # The sender was interrupted. No caller may be left waiting.
            for entry in batch:
                entry.reply.set_exception(error)
            raise
        refused = []
        for entry, reply in zip(batch, replies, strict=True):
            if isinstance(reply, RedisUnavailable) and self._outage:
                self._outage.note(reply)
                refused.append(entry)
            elif isinstance(reply, Exception):
                entry.reply.set_exception(reply)
            else:
                entry.reply.settle(partial(entry.decode, reply))
        if refused:
            self._resume_at = time.monotonic() + RECONNECT_SECONDS
            self._put_back(refused)

    def _take_batch(self) -> list[_Entry]:
        """The oldest calls, up to one script's budget. An order that has more goes to the back.

        Redis may refuse one command and take the next. So a batch has several calls of one order only if they share a
        command, which the calls of a batched script do within the budget.
        """
        batch: list[_Entry] = []
        room: float = BUDGET
        with self._lock:
            for entries in self._waiting.values():
                if batch and entries[0].call.cost > room:
                    break
                script = entries[0].call.script
                while True:
                    batch.append(entries.popleft())
                    room -= batch[-1].call.cost
                    following = entries[0].call if entries and load_script(script).is_batched else None
                    if not following or following.script != script or following.cost > room:
                        break
            for order in dict.fromkeys(entry.order for entry in batch):
                if entries := self._waiting.pop(order):
                    self._waiting[order] = entries
        return sorted(batch, key=lambda entry: entry.call.script)

    def _put_back(self, refused: list[_Entry]) -> None:
        """They go behind the calls of other orders, which Redis may well take."""
        with self._lock:
            for entry in reversed(refused):
                self._waiting.setdefault(entry.order, deque()).appendleft(entry)

    def _send(self, calls: list[Call]) -> list[Any]:
        """Each call's reply, or its error in place of that."""
        try:
            return self._database.batch(calls)
        except Exception as error:
            if len(calls) == 1 or isinstance(error, RedisUnavailable):
                return [error] * len(calls)
        replies: list[Any] = []
        for call in calls:  # One of them cannot be sent, and must not fail the others.
            is_refused = replies and isinstance(replies[-1], RedisUnavailable)
            replies += replies[-1:] if is_refused else self._send([call])
        return replies


def _reset_all() -> None:
    for batcher in _batchers:
        batcher._reset()


_batchers: WeakSet[Batcher] = WeakSet()
os.register_at_fork(after_in_child=_reset_all)
