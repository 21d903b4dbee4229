"""Commands: what the engine asks of a driver, to be done once the step's changes are stored."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, TypeAlias

from wavegraph.model.asks import Ask, Signature
from wavegraph.model.caching import CacheUse
from wavegraph.model.celery_tasks import CeleryCall, Sending
from wavegraph.model.codec import Codec, stored_as
from wavegraph.model.limits import Quota
from wavegraph.model.outbox import ToOutbox
from wavegraph.model.rows import Failure, Snapshot, Stage
from wavegraph.model.schedules import ZonedTime
from wavegraph.model.state import Ref
from wavegraph.model.topology import ON_END


@dataclass(frozen=True, slots=True)
class UndoneVisit:
    """The visit that a task is to undo."""

    node: str
    identity: str
    steps: int


@dataclass(slots=True)
class Task:
    """All that one start of a node needs to know, with values as refs."""

    id: Annotated[int, stored_as("ticket")]
    work: str
    run_id: str
    node: str
    identity: str
    snapshot: Snapshot
    path: list[str] = field(default_factory=list)
    stage: Stage = "run"
    item: int | None = None
    visit: int = 1
    attempt: int = 1
    steps: int = 0
    answers: dict[str, Ref] = field(default_factory=dict)
    """The results of its waits, by id."""
    signatures: dict[str, Signature] = field(default_factory=dict)
    """The calls that began its waits on `ctx`, by id, whether or not they have a result."""
    private: list[str] = field(default_factory=list)
    output: dict[str, Ref] | None = None
    """The output to finish, or that of the visit to undo. For `on_end`, it has `OnEnd.summary` under the key ""."""
    replaced: list[str] = field(default_factory=list)
    """The keys of `output` that are set, and not added to."""
    undoes: UndoneVisit | None = None
    traceparent: str | None = None
    quota: Quota | None = None
    """The shared limit that this task needs a permit of."""
    awaited: bool = False
    """Other work waits for this one alone, so its outcome should not wait for the rest of its chord."""
    sending: dict[str, Sending] = field(default_factory=dict)
    """The Celery tasks that earlier starts of this attempt have reported, and not yet waited for, by wait id."""
    celery_call: CeleryCall | None = None
    """If set, the task makes this call and runs no node. It is in no chord."""
    scheduled_for: ZonedTime | None = None
    cache: CacheUse | None = None

    @property
    def is_handler(self) -> bool:
        """Whether it is an undo or `on_end`. What those return is ignored."""
        return self.undoes is not None or self.node == ON_END


@dataclass(slots=True)
class Start:
    """Send a task to a worker."""

    task: Task
    queue: str
    again: bool = False
    """The task was sent before, and its lease has expired."""
    bulk: bool = False
    """It is an item of a map, or inside one."""


@dataclass(frozen=True, slots=True)
class Stop:
    """Revoke a task."""

    task_id: int
    awaited: bool = False
    """Report the task's outcome, or else `Revoked`, once its code has stopped."""


@dataclass(frozen=True, slots=True)
class Wake:
    """Report `Woke` at that time. This replaces the timer's earlier setting; `None` clears it."""

    timer: str
    at: float | None


BUDGET_TIMER = "budget/"
DEADLINE_TIMER = "run/"
START_TIMER = "start/"
STOPPING_TIMER = "stopping/"


def work_timer(key: str) -> str:
    """The timer of a backoff or a timeout, whichever the work's phase has."""
    return f"work/{key}"


def wait_timer(ask: Ask) -> str:
    return f"{ask.kind}/{ask.id}"


@dataclass(frozen=True, slots=True)
class ListQuestion:
    """Add a question to the list of those that accept an answer, or remove it."""

    question: str
    open: bool


@dataclass(frozen=True, slots=True)
class ListReceive:
    """Add a receive that has a key to the index that all runs share, under the address of each of its names."""

    wait: str
    addresses: list[str]
    since: float


@dataclass(frozen=True, slots=True)
class UnlistReceive:
    wait: str
    addresses: list[str]


@dataclass(frozen=True, slots=True)
class SettleOffer:
    """Delete an offered signal from that index if the run has taken it, or else free it for the next waiter."""

    token: str
    is_taken: bool


@dataclass(frozen=True, slots=True)
class LogFailure:
    """Log a failed attempt that raised nothing in its node, such as a timeout. The node's own process logs the rest."""

    run_id: str
    path: list[str]
    node: str
    item: int | None
    visit: int
    attempt: int
    failure: Failure
    is_last: bool


Command: TypeAlias = (
    Start | Stop | Wake | ListQuestion | ListReceive | UnlistReceive | SettleOffer | LogFailure | ToOutbox
)

TASK: Codec[Task] = Codec(Task, "a task")
