"""Facts: what happened, as a driver reports it to the engine. `at` is when."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from wavegraph.model.asks import Ask, Question
from wavegraph.model.celery_tasks import Result, Sending
from wavegraph.model.codec import Codec, stored_as
from wavegraph.model.formats import BASE_FORMAT, FORMAT, Feature
from wavegraph.model.requests import ForkRequest, Requester
from wavegraph.model.rows import Failure, Usage
from wavegraph.model.signals import SentSignal
from wavegraph.model.state import Ref


@dataclass(kw_only=True, slots=True)
class _Fact:
    at: float = 0

    @property
    def format(self) -> int:
        """The format that it is stored as. A coordinator of an earlier one leaves the run to a newer coordinator."""
        return BASE_FORMAT


@dataclass(kw_only=True, slots=True)
class Submitted(_Fact):
    type: Literal["submitted"] = "submitted"
    state: dict[str, Ref]
    fork: ForkRequest | None = None


@dataclass(kw_only=True, slots=True)
class Answered(_Fact):
    type: Literal["answered"] = "answered"
    question: str
    value: Ref
    by: str | None = None
    requester: Requester | None = None
    feature: Feature | None = None
    """What a worker needs to understand the answer."""

    @property
    def format(self) -> int:
        return FORMAT if self.feature else BASE_FORMAT


@dataclass(kw_only=True, slots=True)
class Signalled(_Fact):
    """Someone has sent a signal to this run."""

    type: Literal["signalled"] = "signalled"
    signal: SentSignal

    @property
    def format(self) -> int:
        return FORMAT


@dataclass(kw_only=True, slots=True)
class SignalOffered(_Fact):
    """A signal that was sent to a key is offered to one receive. `store/lua/lib/signals.lua` writes this fact."""

    type: Literal["signal_offered"] = "signal_offered"
    signal: SentSignal
    wait: str
    token: str = ""
    """The signal's name in the shared index."""


@dataclass(kw_only=True, slots=True)
class Cancelled(_Fact):
    type: Literal["cancelled"] = "cancelled"
    undo: bool = True
    """The release of format 1 ignores this, which does no harm, since none of its runs has anything to undo."""
    requester: Requester | None = None


@dataclass(kw_only=True, slots=True)
class Retried(_Fact):
    """Someone asked for another turn. The engine must be given the topology of `version`."""

    type: Literal["retried"] = "retried"
    version: str
    turns: bool = True
    """False only moves the run to `version` and notes the private keys."""
    nodes: list[str] = field(default_factory=list)
    fresh: str | None = None
    """A random word, if unfinished work is to have new idempotency keys and empty journals."""
    private: list[str] = field(default_factory=list)
    requester: Requester | None = None
    fork: ForkRequest | None = None
    """Set in place of `requester` if this starts a fork."""


@dataclass(kw_only=True, slots=True)
class Migrated(_Fact):
    """The run is to move from `source` to `version`. It is a step of its own, with the topology of `version`."""

    type: Literal["migrated"] = "migrated"
    source: str
    version: str
    requested: bool = False


@dataclass(kw_only=True, slots=True)
class Recovered(_Fact):
    """The run's tasks and timers are gone, because a new in-process driver took over or the run was quarantined."""

    type: Literal["recovered"] = "recovered"
    is_new_driver: bool = False
    """The code of the old tasks has died with the old driver, and they will send no report."""


@dataclass(kw_only=True, slots=True)
class TurnCame(_Fact):
    """The runs before this one in its series have ended. `store/lua/lib/series.lua` writes this fact."""

    type: Literal["turn_came"] = "turn_came"
    carried: dict[str, Ref]


@dataclass(kw_only=True, slots=True)
class Woke(_Fact):
    type: Literal["woke"] = "woke"
    timer: str
    due: float | None = None
    """The time that the timer was set to, where the driver may have set it anew since."""


@dataclass(kw_only=True, slots=True)
class ChildReported(_Fact):
    """A called child has ended, a spawned one has started, or either could not start."""

    type: Literal["child_reported"] = "child_reported"
    wait: str
    opening: int
    """The `Wait.openings` that it is for. An error counts for no other."""
    result: Ref
    is_error: bool = False
    is_refused: bool = False
    """No child was started."""

    @property
    def format(self) -> int:
        return FORMAT


@dataclass(kw_only=True, slots=True)
class Report(_Fact):
    """A fact about one task. It counts only while that is still the work's task."""

    work: str = ""
    task_id: Annotated[int, stored_as("ticket")] = 0


@dataclass(kw_only=True, slots=True)
class Started(Report):
    type: Literal["started"] = "started"
    worker: str | None = None


@dataclass(kw_only=True, slots=True)
class Emitted(Report):
    type: Literal["emitted"] = "emitted"
    data: Ref


@dataclass(kw_only=True, slots=True)
class Journalled(Report):
    type: Literal["journalled"] = "journalled"
    name: str
    value: Ref
    usage: Usage | None = None
    streamed: list[Ref] | None = None
    """The step's last stream events. A replay does not send them again, so a restart does not void them."""


@dataclass(kw_only=True, slots=True)
class Lost(Report):
    """The lease ran out, or a worker that was asked to stop handed it back."""

    type: Literal["lost"] = "lost"
    handed_back: bool = False


@dataclass(kw_only=True, slots=True)
class Revoked(Report):
    """A revoked task's code has stopped, or never started. It is reported only for a `Stop` that is `awaited`."""

    type: Literal["revoked"] = "revoked"


@dataclass(kw_only=True, slots=True)
class Succeeded(Report):
    type: Literal["succeeded"] = "succeeded"
    output: dict[str, Ref]
    label: str | list[str] | None = None
    """What the router returned: one label, or any number of them."""
    router_failure: Failure | None = None
    cached: bool = False
    """The output is from the cache, and the node's function was not called."""
    replaced: list[str] = field(default_factory=list)
    """The keys of `output` that have a reducer, and are set and not added to."""

    @property
    def needs_composition(self) -> bool:
        return bool(self.replaced) or isinstance(self.label, list)

    @property
    def format(self) -> int:
        return FORMAT if self.needs_composition else BASE_FORMAT


@dataclass(kw_only=True, slots=True)
class Failed(Report):
    type: Literal["failed"] = "failed"
    failure: Failure
    retryable: bool = True


@dataclass(kw_only=True, slots=True)
class Asked(Report):
    """The node has stopped to wait for these."""

    type: Literal["asked"] = "asked"
    asks: list[Ask]

    @property
    def format(self) -> int:
        return BASE_FORMAT if all(isinstance(ask, Question) for ask in self.asks) else FORMAT


@dataclass(kw_only=True, slots=True)
class Sent(Report):
    """The node is about to send a task of the user's Celery app, or has."""

    type: Literal["sent"] = "sent"
    sending: Sending
    attempt: int

    @property
    def format(self) -> int:
        return FORMAT


@dataclass(kw_only=True, slots=True)
class Called(Report):
    """A worker has polled or revoked such a task, or has failed to because of `problem`."""

    type: Literal["called"] = "called"
    state: str = ""
    result: Result | None = None
    problem: str = ""

    @property
    def format(self) -> int:
        return FORMAT


SignalFact: TypeAlias = Signalled | SignalOffered
Outcome: TypeAlias = Succeeded | Failed | Asked | Called
_Request: TypeAlias = Submitted | Answered | Cancelled | Retried | Migrated
Fact: TypeAlias = (
    _Request
    | SignalFact
    | ChildReported
    | Recovered
    | TurnCame
    | Woke
    | Started
    | Emitted
    | Journalled
    | Sent
    | Lost
    | Revoked
    | Outcome
)

FACT: Codec[Fact] = Codec(Annotated[Fact, Field(discriminator="type")], "a fact in the run's inbox", defaults=True)
