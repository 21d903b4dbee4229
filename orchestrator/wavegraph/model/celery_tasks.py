"""What a run keeps of a task of the user's own Celery app. It keeps no argument, and no URL of a broker or backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from wavegraph.model.asks import CeleryTask
from wavegraph.model.state import Ref

CALL_PREFIX = "celery/"
"""A poll or a revoke has this and the Celery task's id in place of a work's key. So has the timer of the next one."""


@dataclass(frozen=True, slots=True)
class Result:
    """How a Celery task ended."""

    value: Ref
    """The JSON of `{"value": …}`, or of `{"error": …}` with the fields of a `RemoteError`."""
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class RemoteError:
    """The arguments of `TaskFailed`."""

    problem: str
    task: str
    task_id: str
    type: str
    traceback: str = ""
    retryable: bool = True


@dataclass(frozen=True, slots=True)
class Sending:
    """A Celery task that a running node is about to send, or has sent."""

    ask: CeleryTask
    is_sent: bool = False
    result: Result | None = None
    """Set if the node knows it already, because the task could not be sent or has run inside the node's process."""


@dataclass(frozen=True, slots=True)
class CeleryCall:
    """What a worker is to do with the user's app, in place of running a node."""

    action: Literal["poll", "revoke"]
    ask: CeleryTask


@dataclass(slots=True)
class Watch:
    """A Celery task that is being polled or revoked. The row is deleted when that is over."""

    call: CeleryCall
    """It is a poll exactly while the task's wait is open."""
    queue: str
    task_id: int | None = None
    """The id of our task that makes the call."""
    due: float | None = None
    """When the next call is made. It is set exactly while `task_id` is not."""
    pause: float = 0
    """The seconds before the latest call."""
    failures: int = 0
    """How many calls in a row have not reached the broker or backend."""
    problem: str = ""
    """Why the latest call did not."""
    state: str = "PENDING"
    """Celery's state of the task, as of the latest poll."""
