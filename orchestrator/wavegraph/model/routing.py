"""How an order travels: what the store and the broker must agree on."""

from __future__ import annotations

import re
from typing import NamedTuple

from wavegraph.model.rows import Priority

COORDINATORS = "coordinators"
"""The queue of chord callbacks, and of every other request to advance a run."""

RECOVERY = 0
"""The level at which the scripts send again what was lost."""
_LEVELS: dict[Priority, int] = {"high": 1, "normal": 3, "low": 5}
LEVELS = list(range(7))


class Send(NamedTuple):
    """One task of a chord. It carries ids only; the order itself waits in Redis."""

    uid: str
    ticket: int
    queue: str
    level: int
    chord: str
    position: int
    size: int
    stamp: str
    """When it was put in line, by Redis's clock. The sweep compares stamps to tell a lost message from a backlog."""
    traceparent: str = ""


def queue_name(graph: str, version: str, queue: str) -> str:
    """The version makes it unique. The graph's name is there for people."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', graph)[:40]}.{version}.{queue}"


def parts_of(broker_queue: str) -> tuple[str, str]:
    """The version and the queue that `queue_name` put together."""
    _, version, name = broker_queue.split(".", 2)
    return version, name


def level(priority: Priority, *, bulk: bool) -> int:
    """Lower goes first. The items of a map yield to other work of their priority."""
    return _LEVELS[priority] + bulk
