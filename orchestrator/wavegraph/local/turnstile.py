"""Holds back a run's orders until their limits have room. Waiting takes no thread, and none of a timeout."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from uuid import uuid4

from wavegraph.model.commands import Order
from wavegraph.model.limits import Quota
from wavegraph.nodes.limiting import ASK_AGAIN_SECONDS, LOCAL_PLACES


class Turnstile:
    """`release` may be called on any thread; the rest is for the driver's."""

    def __init__(self) -> None:
        self._name = uuid4().hex
        self._waiting: dict[int, Order] = {}
        self._lines: dict[Quota, deque[int]] = {}

    @property
    def patience(self) -> float | None:
        """How soon `admit` should be called again: other runs, and time itself, make room without a word."""
        return ASK_AGAIN_SECONDS if self._waiting else None

    def admit(self, orders: Iterable[Order] = ()) -> list[Order]:
        """Those of these, and of the earlier ones, that may start now."""
        admitted = []
        for order in orders:
            if order.quota is None:
                admitted.append(order)
            else:
                self._waiting[order.ticket] = order
                self._lines.setdefault(order.quota, deque()).append(order.ticket)
        for quota, line in list(self._lines.items()):
            while line and (line[0] not in self._waiting or LOCAL_PLACES.take(quota, self._call(line[0]))):
                if head := self._waiting.pop(line.popleft(), None):
                    admitted.append(head)
            if not line:
                del self._lines[quota]
        return admitted

    def withdraw(self, tickets: Iterable[int]) -> None:
        """Those that have started keep their places until they are released."""
        for ticket in tickets:
            if order := self._waiting.pop(ticket, None):
                self.release(order)

    def release(self, order: Order) -> None:
        if order.quota:
            LOCAL_PLACES.leave(order.quota, self._call(order.ticket))

    def close(self) -> None:
        self.withdraw(list(self._waiting))

    def _call(self, ticket: int) -> str:
        return f"{self._name}/{ticket}"
