"""The rows of a run's record. Each stays small, so that a step rewrites only what it changed.

Times are seconds since the epoch, by the driver's clock.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, field
from operator import add
from typing import Annotated, Literal, TypeAlias

from wavegraph.model.codec import stored_as
from wavegraph.model.formats import Feature
from wavegraph.model.spans import Span, Trace
from wavegraph.model.state import Ref, Schema

Status: TypeAlias = Literal["running", "paused", "done", "failed", "stalled", "cancelled"]
Priority: TypeAlias = Literal["high", "normal", "low"]

Stage: TypeAlias = Literal["admit", "run", "finish"]
"""Validate a typed graph's input; run the node and its router; or validate and route an output that exists already."""

Phase: TypeAlias = Literal["idle", "queued", "running", "lost", "backoff", "asking", "nested", "done", "failed"]

ENDED: frozenset[Status] = frozenset({"done", "failed", "stalled", "cancelled"})
ROOT = 0
GRAPH = "_graph"
"""The key in `errors` for what is no single node's fault."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What agents have spent, counted as it is journalled, and so once."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(add, astuple(self), astuple(other)))


@dataclass(slots=True)
class Run:
    id: str
    uid: str
    """Random, so that nothing meant for an earlier run with this id can touch this one."""
    graph: str
    version: str
    input: str
    """A digest of the public input."""
    max_events: int
    window: int
    """How many items of one map may be in flight when it sets no `concurrency`."""
    status: Status = "running"
    created: float = 0
    ended: float | None = None
    priority: Priority = "normal"
    deadline: float | None = None
    """Seconds allowed, counted from the start and afresh from each retry."""
    due: float | None = None
    private: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    """The ids of the open ones."""
    busy: int = 0
    """How much work will move on without a person. At zero the run has ended or is paused."""
    seq: int = 0
    scopes: int = 0
    last_task_id: Annotated[int, stored_as("tickets")] = 0
    traceparent: str | None = None
    """The submitter's span."""
    trace: Trace | None = None
    usage: dict[str, Usage] = field(default_factory=dict)
    """By node, as 'subgraph/node'."""
    features: list[Feature] = field(default_factory=list)
    """What a process must support to handle this run. It includes those of each version that the run has been on."""

    @property
    def total_usage(self) -> Usage | None:
        return sum(self.usage.values(), Usage()) if self.usage else None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """A scope's state at one moment: its patches from `base` to `top`, folded."""

    scope: int
    base: int
    top: int
    taken: float
    """Tells this state from another that had the same numbers before Redis rolled back."""
    errors: Ref = "{}"


@dataclass(slots=True)
class Scope:
    """One graph in motion: the run's own, or a subgraph's."""

    id: int
    identity: str
    state: Snapshot
    path: list[str] = field(default_factory=list)
    parent: str | None = None
    """The key of the work that this subgraph is."""
    item: int | None = None
    """The index of the nearest enclosing item of a map."""
    outer_items: list[int] = field(default_factory=list)
    """The indexes of the items that enclose `item`, outermost first."""
    slack: int = 0
    """How many more keys may be patched before the state is written whole again."""
    status: Status = "running"
    waves: int = 0
    steps: int = 0
    """Waves that count towards `max_steps`."""
    in_wave: bool = False
    prelude: list[str] = field(default_factory=list)
    """Work that comes before the next wave and belongs to none: admitting the input, or routers run again."""
    pending: int = 0
    triggered: Annotated[list[str], stored_as("fed")] = field(default_factory=list)
    jumps: list[str] = field(default_factory=list)
    retry_pending: Annotated[list[str], stored_as("owed")] = field(default_factory=list)
    """Failed nodes that have been granted another turn."""
    failed: list[str] = field(default_factory=list)
    handled: list[str] = field(default_factory=list)
    limited: list[str] = field(default_factory=list)
    collided: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    own_errors: dict[str, str] = field(default_factory=dict)
    """For exactly the nodes in `limited`, the error that each had before `max_visits` added its note, or ""."""
    added: dict[str, Ref] = field(default_factory=dict)
    """What a subgraph's nodes have added to keys that have a reducer."""
    waiting: dict[str, list[str]] = field(default_factory=dict)
    stalls: list[str] = field(default_factory=list)

    @property
    def item_path(self) -> list[int]:
        """The index of every enclosing item, outermost first."""
        return [] if self.item is None else [*self.outer_items, self.item]


@dataclass(slots=True)
class NodeState:
    """What a scope remembers of one node. Edges are named by their source."""

    visits: int = 0
    succeeded: bool = False
    fired: list[str] = field(default_factory=list)
    unconsumed: Annotated[list[str], stored_as("fresh")] = field(default_factory=list)
    held_edges: list[str] = field(default_factory=list)
    held_jump: bool = False
    """With `held_edges`, what `max_visits` dropped and a resume gives back."""


@dataclass(frozen=True, slots=True)
class Unrouted:
    """What a router saw when it failed: its node's snapshot, and the public keys that the node set."""

    snapshot: Snapshot
    output: dict[str, Ref]


@dataclass(slots=True)
class Wave:
    nodes: list[str]
    started: float
    ended: float | None = None
    wrote: dict[str, list[str]] = field(default_factory=dict)
    state: Snapshot | None = None
    """The state after the merge."""
    again: list[str] = field(default_factory=list)
    """Those for which it was another turn, and no new visit."""
    raised: list[str] = field(default_factory=list)
    """Those that gave no output, and so fired no edge."""
    unrouted: dict[str, Unrouted] = field(default_factory=dict)
    """Those of which only the router failed."""
    jumps: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    handled: list[str] = field(default_factory=list)
    """With `jumps` and `failed`, the scope's lists as the wave left them. A fork starts from these."""
    own_errors: dict[str, str] | None = None
    """The scope's, if it had any error."""


@dataclass(frozen=True, slots=True)
class Failure:
    message: str
    traceback: str = ""
    type: str = ""
    """The exception's class name. Unlike the message it never quotes the state, so spans may show it."""

    @classmethod
    def of(cls, type: str, problem: str) -> Failure:
        """A failure that the engine finds, worded like an exception of that type."""
        return cls(f"{type}: {problem}", type=type)

    @classmethod
    def untyped(cls, message: str, traceback: str = "") -> Failure:
        return cls(message, traceback, "NodeError")


@dataclass(slots=True)
class Items:
    """The progress of a map. Items that must run again stand in a line of rows of their own, as there may be many."""

    source: Ref
    size: int
    begun: int = 0
    done: int = 0
    flying: list[int] = field(default_factory=list)
    head: int = 0
    granted: int = 0
    tail: int = 0

    @property
    def again(self) -> range:
        """The places in the line of those that have been granted another turn."""
        return range(self.head, self.granted)

    @property
    def failed(self) -> range:
        """The places of those that have failed since."""
        return range(self.granted, self.tail)


@dataclass(slots=True)
class Work:
    """A node's latest visit, or one item of it. It is dropped once merged, and kept while it may get another turn."""

    scope: int
    node: str
    identity: str
    """The idempotency key."""
    snapshot: Snapshot
    item: int | None = None
    visit: int = 1
    turn: int = 1
    attempt: int = 1
    losses: int = 0
    stage: Stage = "run"
    phase: Phase = "idle"
    since: float = 0
    task_id: Annotated[int | None, stored_as("ticket")] = None
    revoked: int | None = None
    """The ticket that was last withdrawn. Steps that it had journalled by then still count."""
    worker: str | None = None
    due: float | None = None
    steps: int = 0
    questions: list[str] = field(default_factory=list)
    stream_from: int | None = None
    output: dict[str, Ref] | None = None
    label: str | None = None
    targets: list[str] = field(default_factory=list)
    failure: Failure | None = None
    """The node's, or its router's if there is an output too."""
    child: int | None = None
    items: Items | None = None
    span: Span | None = None
    usage: Usage | None = None
    """Of this visit, with its items and subgraph."""

    @property
    def key(self) -> str:
        return work_key(self.scope, self.node, self.item)


def work_key(scope: int, node: str, item: int | None = None) -> str:
    return f"{scope}/{'' if item is None else item}/{node}"


@dataclass(frozen=True, slots=True)
class JournalEntry:
    name: str
    value: Ref


@dataclass(frozen=True, slots=True)
class Ask:
    """A question as a node puts it."""

    id: str
    question: str
    schema: Schema | None = None
    metadata: Ref = "null"
    timeout: float | None = None
    default: Ref | None = None
    typed: bool = False
    """The schema was made from a type, which judges the answer when the node starts again."""


@dataclass(slots=True)
class Question:
    ask: Ask
    work: str
    node: str
    path: list[str]
    item: int | None
    asked: float
    due: float | None = None
    closed: float | None = None
    answer: Ref | None = None
    by: str | None = None
