"""How a task travels: what the store and the broker must agree on."""

from __future__ import annotations

import re
from enum import StrEnum
from typing import NamedTuple

from wavegraph.model.rows import Priority

COORDINATORS = "coordinators"
"""The queue of chord callbacks, and of every other request to advance a run."""

PRIORITIES = list(range(7))
"""The broker's priorities. As in kombu's Redis transport, 0 is served first."""
RECOVERY_PRIORITY = 0
"""For a task that is sent again because its message or its worker was lost."""
PERMIT_PRIORITY = 1
"""For a task that has waited for a shared limit, and so has been through its queue once."""
_RUN_PRIORITIES: dict[Priority, int] = {"high": 1, "normal": 3, "low": 5}

PRIORITY_SEPARATOR = "/"


class TaskStatus(StrEnum):
    """Where a task is, from when it is sent until its outcome. `store/lua/lib/tasks.lua` draws the transitions."""

    SENT = "sent"
    WAITING = "parked"
    RUNNING = "held"
    EXPIRED = "lapsed"
    STOPPING = "stopping"


class Send(NamedTuple):
    """The message for one task of a chord. It carries ids only, and the worker reads the task from Redis."""

    uid: str
    task_id: int
    queue: str
    priority: int
    chord: str
    position: int
    size: int
    stamp: str
    """When it was sent, by Redis's clock. The sweep compares stamps to tell a lost message from a backlog."""
    traceparent: str = ""


def queue_name(graph: str, version: str, queue: str) -> str:
    """The broker's name for a graph's queue. The version makes it unique, and the graph's name is there for people."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', graph)[:40]}.{version}.{queue}"


def parts_of(broker_queue: str) -> tuple[str, str]:
    """The version and the queue that `queue_name` put together."""
    _, version, name = broker_queue.split(".", 2)
    return version, name


def priority_queue(broker_queue: str, priority: int) -> str:
    """kombu keeps each priority of a queue in a list of its own, under this name."""
    return f"{broker_queue}{PRIORITY_SEPARATOR}{priority}" if priority else broker_queue


def priority_queues(broker_queue: str) -> list[str]:
    """All of a queue's lists, in the order in which they are served."""
    return [priority_queue(broker_queue, priority) for priority in PRIORITIES]


def task_priority(run_priority: Priority, *, bulk: bool) -> int:
    """The broker's priority for a task. The items of a map yield to other work of the same run priority."""
    return _RUN_PRIORITIES[run_priority] + bulk
