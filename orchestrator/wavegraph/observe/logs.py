"""The logs of coordinators and workers."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from wavegraph.model.commands import Order
from wavegraph.model.text import printable

_ORDER: ContextVar[Order] = ContextVar("wavegraph_logged_order")


@contextmanager
def logged_as(order: Order) -> Iterator[None]:
    """Whatever is logged inside, by anyone, names this run and node. Tasks and our threads inherit that."""
    token = _ORDER.set(order)
    try:
        yield
    finally:
        _ORDER.reset(token)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Only a record's first line starts in the first column, so that users' text cannot forge another record."""
        return "\n    ".join(map(printable, super().format(record).split("\n")))


def log_to_stderr() -> None:
    """Unless the user's modules have set up logging already."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("wavegraph").setLevel(logging.INFO)
