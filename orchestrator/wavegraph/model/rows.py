"""The rows of a run's record. Each stays small, so that a step rewrites only what it changed.

Times are seconds since the epoch, by the driver's clock. What a field's docstring states holds after every step, and
`tests/simulation/invariants.py` checks it.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, field
from operator import add
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from wavegraph.model.asks import Ask
from wavegraph.model.celery_tasks import Sending
from wavegraph.model.codec import stored_as
from wavegraph.model.formats import Feature
from wavegraph.model.schedules import ZonedTime
from wavegraph.model.spans import Span, Trace
from wavegraph.model.state import Ref

Status: TypeAlias = Literal["running", "paused", "done", "failed", "stalled", "cancelled"]
Priority: TypeAlias = Literal["high", "normal", "low"]

Stage: TypeAlias = Literal["admit", "run", "finish"]
"""What a task does: validate a typed graph's input, run a node and its router, or validate and route a given output."""

Phase: TypeAlias = Literal["idle", "queued", "running", "lost", "backoff", "asking", "nested", "done", "failed"]
"""Where a piece of work is. `engine.core.attempts` draws the transitions. "asking" stands for any kind of wait."""

UndoStatus: TypeAlias = Literal["undoing", "undone", "failed", "stopped"]
"""The undoing is under way, is complete, was ended by an undo that failed, or was ended by `cancel(undo=False)`."""

BUSY: frozenset[Phase] = frozenset({"queued", "running", "lost", "backoff"})
"""The phases that work leaves without anyone's help."""
ENDED: frozenset[Status] = frozenset({"done", "failed", "stalled", "cancelled"})
ROOT = 0
GRAPH = "_graph"
"""The key in `errors` for an error of the graph as a whole."""
UNDOING = "_undo"
"""The key in `errors` that says why the undoing is incomplete."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What agents have spent. It is counted when a step is journalled, so a replay does not count it again."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(add, astuple(self), astuple(other)))


@dataclass(slots=True)
class Pending:
    """What keeps a run from starting, besides its `start_at`."""

    needs_turn: bool = False
    is_fork: bool = False
    """Its state is whole already, and takes no carried keys."""
    is_waiting: bool = False
    """True from its first step on, except between an end and a retry."""


@dataclass(slots=True)
class RunRow:
    id: str
    uid: str
    """Random, so that nothing meant for an earlier run with this id can touch this one."""
    graph: str
    version: str
    input: str
    """A digest of the public input."""
    max_events: int
    window: int
    """How many items of a map may be in flight when it sets no `concurrency`. It also bounds `busy`."""
    status: Status = "running"
    """The root scope's status once that and its handlers have ended, but "failed" if an undo has failed.

    Until then it is "running" while it `can_move`, or "paused".
    """
    created: float = 0
    ended: float | None = None
    """When it ended or paused. It is `None` exactly while the run is running."""
    priority: Priority = "normal"
    deadline: float | None = None
    """The seconds allowed, counted from the start, and again from each retry."""
    due: float | None = None
    """When the deadline passes. It is `None` once the run has ended."""
    private: list[str] = field(default_factory=list)
    """The names of the private keys that the run has had. Their values are never in the record."""
    questions: list[str] = field(default_factory=list)
    """The ids of exactly the open waits that are questions, oldest first."""
    unattended_waits: int = 0
    """The number of open waits that end with nobody's help, such as sleeps. It is 0 once the run has ended."""
    untimed: list[str] = field(default_factory=list)
    """The full names of the nodes that have waited on `ctx`, and of those around them. Metrics do not time them."""
    receives: dict[str, list[str]] = field(default_factory=dict)
    """For exactly the open waits that are receives, oldest first, the names of the signals that they take."""
    signalled: int = 0
    """The number of signals that have been sent to the run itself, repeats included. It numbers them."""
    signals: dict[str, list[int]] = field(default_factory=dict)
    """By address, the numbers of those that it has yet to receive, in order. Each has a row, and no open receive."""
    revoking: list[str] = field(default_factory=list)
    """The ids of exactly the user's Celery tasks whose `Watch` is a revoke. The others are found by their waits."""
    busy: int = 0
    """The number of work rows whose phase is in `BUSY`. It is 0 once the run has ended."""
    held_back: list[str] = field(default_factory=list)
    """The keys of the maps and subgraphs that wait for `busy` to fall before they go on, each once, in turn."""
    seq: int = 0
    """The number of events so far."""
    scopes: int = 0
    """The number of scopes ever opened, so above every scope's id. It is 0 until the first step."""
    last_task_id: Annotated[int, stored_as("tickets")] = 0
    """The highest task id so far. No id is used twice."""
    parent: str | None = None
    """The id of the run that called or spawned it. A run that has one needs the feature `waits`."""
    depth: int = 0
    """The number of `ctx.call`s that it is inside. It is 0 in a spawned run, and in one that has no `parent`."""
    series: str | None = None
    start_at: float | None = None
    pending: Pending | None = None
    """It is set until a run that has a series or a `start_at` starts. No node has run by then."""
    carried: dict[str, Ref] = field(default_factory=dict)
    """What the run was given with its turn. In a series, once it has been done, it is what it leaves for the next."""
    scheduled_for: ZonedTime | None = None
    """The time for which a schedule fired it. A run that has one needs the feature `schedules`."""
    refresh: list[str] = field(default_factory=list)
    """The full names of the cached nodes that may use no entry from before the run started."""
    traceparent: str | None = None
    """The submitter's span."""
    trace: Trace | None = None
    usage: dict[str, Usage] = field(default_factory=dict)
    """By node, as 'subgraph/node'."""
    features: list[Feature] = field(default_factory=list)
    """What a process must support to handle this run. It includes those of each version that the run has been on."""
    undo: UndoLog | None = None
    """It is set once a node that has an undo has been reached."""
    on_end: OnEnd | None = None
    """It is set once the graph's `on_end` has been begun."""
    labels: Annotated[dict[str, str], Field(exclude=True)] = field(default_factory=dict, compare=False)
    """They are not stored with the row, so it has them only when it is new. See `store/labels.py`."""

    @property
    def can_move(self) -> bool:
        """Whether it will go on without an answer or a signal."""
        return bool(self.busy or self.unattended_waits or self.waits_to_start)

    @property
    def waits_to_start(self) -> bool:
        return bool(self.pending and self.pending.is_waiting)

    @property
    def unreceived_signals(self) -> int:
        return sum(map(len, self.signals.values()))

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


@dataclass(frozen=True, slots=True)
class Place:
    """Where work stands in its scope."""

    wave: int
    node: str
    item: int | None = None


@dataclass(frozen=True, slots=True)
class WaveStart:
    """A scope as it was when it opened a wave."""

    scope: int
    wave: int
    state: Snapshot
    added: dict[str, Ref] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Receiver:
    """The visit that last waited for the signals of one address, or the outermost one that encloses it."""

    wave: int
    """The root's latest wave at that time."""
    node: str
    visit: int
    attempt: int


@dataclass(slots=True)
class UndoEntry:
    """One visit of a node that has an undo, or one item of it. The row follows the work, and outlives it."""

    places: list[Place]
    """Those of the work that encloses it, outermost first, and then its own."""
    identity: str
    visit: int
    snapshot: Snapshot
    starts: list[WaveStart]
    """Of the wave that it lies in, in the root and in each enclosing subgraph that is not inside a map."""
    began: bool = False
    """Its code has started. If not, there is nothing to undo."""
    steps: int = 0
    """The length of its journal, whose rows are kept."""
    output: dict[str, Ref] | None = None
    """It is set if the visit has finished."""
    replaced: list[str] = field(default_factory=list)


@dataclass(slots=True)
class UndoLog:
    """What a run has to undo if it does not end as "done", and how far the undoing has come."""

    size: int = 0
    """The entries below this position wait for their undo. Each has a row, as has each entry of `batch`."""
    left: int = 0
    """The number of entries that began and have not been undone."""
    nodes: dict[str, int] = field(default_factory=dict)
    """The number of entries by node, named as in `Topology.undoable`. No number is 0."""
    stopping: dict[int, int | None] = field(default_factory=dict)
    """The revoked tasks whose code may still be running, each with its entry's position. No undo starts meanwhile."""
    stopped_by: float = 0
    """When the last of their leases runs out."""
    status: UndoStatus | Literal["skipped"] | None = None
    """It is `None` exactly while the root scope is running or done."""
    batch: list[str] = field(default_factory=list)
    """The keys of the undos that have been begun and have not succeeded. Each has a work row."""
    failed: list[str] = field(default_factory=list)
    """Those of `batch` that have failed for good."""
    done: int = 0
    """The number of entries that have been undone since the run last went forward."""
    starts: dict[str, WaveStart] = field(default_factory=dict)
    """Where a retry takes each scope back to, by its path: the earliest wave in which an undo has been begun.

    The root's has the key "", and is removed by the retry. That of a subgraph stays until the subgraph begins again.
    """
    listed: int = 0
    """The length of the result's `_undone`. Each name has a row."""
    listed_maps: list[str] = field(default_factory=list)
    """What `_undone` has already of the maps in `first_wave`: digests of a node's name and its map's waves."""

    @property
    def first_wave(self) -> int | None:
        """The earliest root wave in which an undo has been begun, since the run last went forward."""
        return self.starts[""].wave if "" in self.starts else None


@dataclass(slots=True)
class OnEnd:
    """The latest call of the graph's `on_end`."""

    visit: int
    summary: Ref
    """The keys of the result that are the engine's."""
    work: str | None = None
    """The key of its work, until that has succeeded."""
    is_current: bool = True
    """False once a retry has revived the run, whose next end gets another call."""


@dataclass(slots=True)
class Scope:
    """One running graph: the run's own, or a subgraph. The lists hold names of its nodes.

    A handler, which is an undo or `on_end`, has a scope to itself. That only says where it stands, and has no wave.
    """

    id: int
    identity: str
    """What the idempotency keys of its nodes are derived from."""
    state: Snapshot
    """The state as of the last merge."""
    path: list[str] = field(default_factory=list)
    """The subgraph nodes that enclose it, outermost first."""
    parent: str | None = None
    """The key of the work that this subgraph is, whose `child` is this scope. The root and handlers have none."""
    item: int | None = None
    """The index of the nearest enclosing item of a map."""
    outer_items: list[int] = field(default_factory=list)
    """The indexes of the items that enclose `item`, outermost first."""
    slack: int = 0
    """How many more keys may be patched before the state is written whole again. It is never negative."""
    status: Status = "running"
    waves: int = 0
    """The number of waves opened. Each has a row."""
    steps: int = 0
    """The waves that count towards `max_steps`. A retry resets it, so it is at most `waves`."""
    in_wave: bool = False
    """The last wave has not been merged."""
    prelude: list[str] = field(default_factory=list)
    """Work outside any wave: the check of the input, or routers that run again. It is empty while `in_wave`."""
    pending: int = 0
    """The number of nodes in the open wave or prelude that have neither succeeded nor failed."""
    triggered: Annotated[list[str], stored_as("fed")] = field(default_factory=list)
    """Exactly the nodes that have an unconsumed edge. Their joins decide whether they run."""
    jumps: list[str] = field(default_factory=list)
    """The nodes that a router or `on_error` has chosen, and that have not started since."""
    retry_pending: Annotated[list[str], stored_as("owed")] = field(default_factory=list)
    """The failed nodes that a retry has given another turn, which has not begun. Each has a work row."""
    failed: list[str] = field(default_factory=list)
    """The nodes whose last visit failed with no `on_error`. Each has a work row and an entry in `errors`."""
    handled: list[str] = field(default_factory=list)
    """The same for the nodes whose failure `on_error` took. No node is in both lists."""
    limited: list[str] = field(default_factory=list)
    """The nodes that `max_visits` kept out of a wave. Each has an entry in `errors`."""
    collided: list[str] = field(default_factory=list)
    """The nodes whose outputs could not be merged. If there are any, the wave stays open, and `errors` has `GRAPH`."""
    errors: dict[str, str] = field(default_factory=dict)
    """Each node's latest error. It stays until a retry, even if the node succeeds on a later visit."""
    own_errors: dict[str, str] = field(default_factory=dict)
    """For exactly the nodes in `limited`, the error that each had before `max_visits` added its note, or ""."""
    added: dict[str, Ref] = field(default_factory=dict)
    """What a subgraph's nodes have added to keys that have a reducer, since any `Replace`. It is empty in the root."""
    growing: dict[str, int] = field(default_factory=dict)
    """The bytes that each such key will have, with the outputs of the open wave so far."""
    waiting: dict[str, list[str]] = field(default_factory=dict)
    """The inputs that each triggered node lacked when the scope last ended or paused."""
    stalls: list[str] = field(default_factory=list)
    """Why those inputs never came, in words."""
    stalled: list[str] = field(default_factory=list)
    """The node that each of `stalls` is about."""
    is_logged: bool = False
    """An entry of the undo log refers to it. Its patches outlive it, and outside a map so do its waves."""
    rewound: list[tuple[int, int]] = field(default_factory=list)
    """The first and last of each span of merged waves that a retry has taken back. Only the root has any."""

    @property
    def is_handler(self) -> bool:
        return self.parent is None and self.id != ROOT

    def stands(self, wave: int) -> bool:
        """Whether the wave with this number has not been taken back."""
        return not any(first <= wave <= last for first, last in self.rewound)

    @property
    def item_path(self) -> list[int]:
        """The index of every enclosing item, outermost first."""
        return [] if self.item is None else [*self.outer_items, self.item]


@dataclass(slots=True)
class NodeState:
    """What a scope remembers of one node. Edges are named by their source."""

    visits: int = 0
    succeeded: bool = False
    """One of its visits has fired its edges."""
    fired: list[str] = field(default_factory=list)
    """The edges into it that have ever fired, each once."""
    unconsumed: Annotated[list[str], stored_as("fresh")] = field(default_factory=list)
    """Those of `fired` that have fired since the node last started."""
    held_edges: list[str] = field(default_factory=list)
    """The edges that `max_visits` dropped, which a retry gives back. Only a node in `Scope.limited` has any."""
    held_jump: bool = False
    """The same for a jump."""


@dataclass(frozen=True, slots=True)
class Unrouted:
    """What a router saw when it failed: its node's snapshot, and the public keys that the node set."""

    snapshot: Snapshot
    output: dict[str, Ref]


@dataclass(slots=True)
class Wave:
    """One wave of a scope. Once it has been merged it never changes, so history and forks can rely on it."""

    nodes: list[str]
    started: float
    ended: float | None = None
    wrote: dict[str, list[str]] = field(default_factory=dict)
    """The keys that each node set."""
    state: Snapshot | None = None
    """The state after the merge. It is set exactly when `ended` is."""
    again: list[str] = field(default_factory=list)
    """The nodes that ran as another turn of an earlier visit."""
    raised: list[str] = field(default_factory=list)
    """The nodes that gave no output, and so fired no edge."""
    unrouted: dict[str, Unrouted] = field(default_factory=dict)
    """The nodes that succeeded and whose router failed."""
    jumps: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    handled: list[str] = field(default_factory=list)
    """With `jumps` and `failed`, the scope's lists as the wave left them. A fork starts from these."""
    own_errors: dict[str, str] | None = None
    """The scope's `own_errors`, if it had any error at all."""
    replaced: list[str] = field(default_factory=list)
    """The keys with a reducer that were set, and not added to. Each is in `wrote` once."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """What each router returned, if that was not a single label."""


@dataclass(frozen=True, slots=True)
class ForkPoint:
    """A fork that the run's state descends from. A run's are in one row, in the order of their waves."""

    source: str
    """The id of the run that was forked."""
    wave: int
    patch: dict[str, Ref] = field(default_factory=dict)
    """The keys that were replaced after that wave. The wave's own `state` is from before."""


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
    """The progress of a map. Each item that has begun is done, in flight, or in the retry queue.

    That queue holds the items that failed or were halted. It may be long, so each of its entries is a row of its own.
    """

    source: Ref
    """The list that is mapped."""
    size: int
    begun: int = 0
    """The items below this index have begun. It is at most `size`."""
    done: int = 0
    done_bytes: int = 0
    """The bytes of JSON in the results of those that are done."""
    cached: int = 0
    """How many of those that are done were hits in the cache."""
    in_flight: Annotated[list[int], stored_as("flying")] = field(default_factory=list)
    """The indexes of the items in the window. Each has a work row."""
    head: int = 0
    granted: int = 0
    tail: int = 0
    """Positions in the retry queue, with `head <= granted <= tail`."""

    @property
    def again(self) -> range:
        """The positions of the items that have been given another turn."""
        return range(self.head, self.granted)

    @property
    def failed(self) -> range:
        """The positions of the items that have failed since."""
        return range(self.granted, self.tail)


@dataclass(slots=True)
class Work:
    """A node's latest visit, or one item of it. It is deleted once merged, unless it may get another turn."""

    scope: int
    node: str
    identity: str
    """The idempotency key, which also names the journal."""
    snapshot: Snapshot
    """The state that it reads."""
    item: int | None = None
    visit: int = 1
    turn: int = 1
    attempt: int = 1
    losses: int = 0
    """How often this turn was started again because its worker was lost."""
    stage: Stage = "run"
    phase: Phase = "idle"
    since: float = 0
    """When it entered its phase."""
    task_id: Annotated[int | None, stored_as("ticket")] = None
    """It is set exactly while the work is queued, running or lost. Reports under any other id are ignored."""
    revoked: int | None = None
    """The id of the task that was last revoked. The steps that it had journalled by then still count."""
    worker: str | None = None
    due: float | None = None
    """When its backoff ends, or its timeout passes. It is set only in "backoff", "running", "lost" and "nested"."""
    steps: int = 0
    """The length of its journal. Each entry has a row."""
    waits: Annotated[list[str], stored_as("questions")] = field(default_factory=list)
    """The ids of all its waits. One or more are open exactly while the phase is "asking"."""
    sending: dict[str, Sending] = field(default_factory=dict)
    """The Celery tasks that this attempt has reported, by the id of a wait that is not open. Ended work has none."""
    stream_from: int | None = None
    """The `seq` of the first stream event that its next start makes void."""
    output: dict[str, Ref] | None = None
    """It is set if the phase is "done", and `None` if that is "failed"."""
    replaced: list[str] = field(default_factory=list)
    """The keys of `output` that have a reducer, and are set and not added to."""
    label: str | None = None
    routes: dict[str, list[str]] | None = None
    """In place of `label`, if the router returned several: each with the nodes that it leads to."""
    targets: list[str] = field(default_factory=list)
    """All the nodes that its router has chosen."""
    failure: Failure | None = None
    """The node's, or its router's if there is an output too. It is set if the phase is "failed"."""
    child: int | None = None
    """The scope of its subgraph. No work has both `child` and `items`, and "nested" work has one of them."""
    items: Items | None = None
    span: Span | None = None
    usage: Usage | None = None
    """Of this visit, with its items and subgraph."""
    logged_at: int | None = None
    """The position of its entry in the undo log. It counts only while the entry there has the same identity."""
    undoes: int | None = None
    """For an undo, the position of the entry that it undoes."""
    computing: tuple[str, float] | None = None
    """For a cached node, the name of the entry that its journal was begun for, and when."""

    @property
    def key(self) -> str:
        return work_key(self.scope, self.node, self.item)

    @property
    def attempt_id(self) -> str:
        """Tells this attempt from every other of the visit, in any turn."""
        return f"{self.turn}.{self.attempt}"


def work_key(scope: int, node: str, item: int | None = None) -> str:
    return f"{scope}/{'' if item is None else item}/{node}"


@dataclass(frozen=True, slots=True)
class JournalEntry:
    name: str
    value: Ref


@dataclass(frozen=True, slots=True)
class SavedChild:
    """A child run in one process, which is saved with its parent until the parent has its result."""

    checkpoint: Ref
    opening: int
    """The `Wait.openings` that it was last started or retried for."""


@dataclass(slots=True)
class Wait:
    """One call in a node that needs a result from outside. The row outlives its closing, so that a replay finds it."""

    ask: Ask
    work: str
    node: str
    path: list[str]
    item: int | None
    opened: Annotated[float, stored_as("asked")]
    due: float | None = None
    """When it times out. It is `None` once the wait is closed."""
    closed: float | None = None
    result: Annotated[Ref | None, stored_as("answer")] = None
    """Only a closed wait has one. One that was closed without is opened again if its node runs again."""
    by: str | None = None
    """Who gave the result."""
    failed_in: str | None = None
    """If the result is an error for the node to raise, the `Work.attempt_id` that it is for."""
    openings: int = 1
    """How often it has been opened. A question does not count this."""
    is_refused: bool = False
    """Nothing was begun for it, so the next attempt may ask with other arguments. It has a `failed_in` if so."""

    def result_for(self, work: Work) -> Ref | None:
        return self.result if self.failed_in in (None, work.attempt_id) else None
