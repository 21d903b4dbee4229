"""Events: what a run tells plugins and readers.

The engine leaves refs where an event carries values, so that a value is stored once; `with_values` fills them in.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, model_validator

from wavegraph.model.codec import Codec, UnknownField
from wavegraph.model.formats import NewerFormat
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.requests import Requester, RunAction
from wavegraph.model.rows import Status, UndoStatus, Usage


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    run_id: str
    seq: int
    time: datetime
    scope: list[str] = []
    """The enclosing subgraph nodes, outermost first."""
    item_path: list[int] = []
    """The index of each map item that this is inside or about, outermost first."""


class NodeEvent(Event):
    node: str
    visit: int
    attempt: int
    item: int | None = None
    """The last index of `item_path`, or `None` outside a map."""

    @model_validator(mode="after")
    def _fill_item_path(self) -> Self:
        """Stored events may have an `item` and no `item_path`. Their path is that one item."""
        if self.item is not None and not self.item_path:
            self.item_path.append(self.item)
        return self


class GraphStartEvent(Event):
    type: Literal["graph_start"] = "graph_start"
    graph: str
    resumed: bool = False
    parent: str | None = None
    """The id of the run that called or spawned this one."""


class GraphMigrateEvent(Event):
    """The run has moved to another version of its graph. A paused run stays paused."""

    type: Literal["graph_migrate"] = "graph_migrate"
    from_version: str
    to_version: str
    requested: bool
    """False if it moved because its version had no worker."""
    warnings: list[str]


class RequestEvent(Event):
    """A client has asked for something. The events of what that causes follow, so a paused run may stay paused."""

    type: Literal["request"] = "request"
    action: RunAction
    by: str | None = None
    verified: bool = False
    """A token or a proxy vouches for `by`. Otherwise it is only what the caller stated."""
    stated_by: str | None = None
    """The name that the caller stated, if `by` is a verified name that differs from it."""
    reason: str | None = None
    version: str
    """The version of its graph that the run was on."""
    question: str | None = None
    """The id of the question that was answered."""
    signal: str | None = None
    """The name of the signal that was sent."""
    source: str | None = None
    wave: int | None = None
    """The id of the run that this one was forked from, and the last wave that was kept."""

    def __str__(self) -> str:
        requester = Requester(by=self.by, stated_by=self.stated_by, reason=self.reason)
        about = f" of {self.source} after wave {self.wave}" if self.source else f" {self.signal}" if self.signal else ""
        return f"{self.action}{about}{requester.phrase}"


class SuperstepStartEvent(Event):
    type: Literal["superstep_start"] = "superstep_start"
    wave: int
    nodes: list[str]


class NodeStartEvent(NodeEvent):
    type: Literal["node_start"] = "node_start"
    worker: str | None = None
    void_from: int | None = None
    """What this visit streamed from that `seq` on belongs to a start that did not finish."""


class NodeStreamEvent(NodeEvent):
    type: Literal["node_stream"] = "node_stream"
    data: Any


class MapProgressEvent(NodeEvent):
    type: Literal["map_progress"] = "map_progress"
    total: int
    done: int
    failed: int
    cached: int = 0
    """How many of the items that are done were hits in the cache."""


class NodeEndEvent(NodeEvent):
    type: Literal["node_end"] = "node_end"
    ms: float
    output: dict[str, Any]
    replaced: list[str] = []
    """The keys of `output` that have a reducer, and were set with `Replace`."""
    usage: Usage | None = None
    cached: bool = False
    """The output is from the cache. For a map, that of every item is."""


class NodeErrorEvent(NodeEvent):
    type: Literal["node_error"] = "node_error"
    error: str
    traceback: str = ""
    in_router: bool = False
    retry_in: float | None = None
    """Seconds until the next attempt, if there is to be one."""
    usage: Usage | None = None


class NodeInterruptEvent(NodeEvent):
    type: Literal["node_interrupt"] = "node_interrupt"
    interrupt: Interrupt


WaitOutcome: TypeAlias = Literal["result", "error", "timeout", "withdrawn"]


class WaitEvent(NodeEvent):
    wait: str
    """The wait's id."""
    kind: str
    """The method of `ctx` that the node called, such as "sleep"."""
    call: str
    """That call as people see it."""
    child: str | None = None
    """The id of the run that it calls or spawns."""


class NodeWaitEvent(WaitEvent):
    """A node has stopped to wait for something other than a person's answer."""

    type: Literal["node_wait"] = "node_wait"
    until: datetime | None = None
    """When a sleep ends, or another wait times out."""


class NodeWaitEndEvent(WaitEvent):
    type: Literal["node_wait_end"] = "node_wait_end"
    outcome: WaitOutcome
    """A sleep ends in "timeout". A wait is "withdrawn" when its node is stopped."""
    ms: float


class SignalEvent(Event):
    """A signal has reached the run. If no node waits for it, the run keeps it, and a paused run stays paused."""

    type: Literal["signal"] = "signal"
    name: str
    signal_id: str | None = None
    match: str | None = None
    by: str | None = None


class SignalSetAsideEvent(NodeEvent):
    """A signal did not fit the schema of its receive, which goes on waiting, or came too late for an undone visit."""

    type: Literal["signal_set_aside"] = "signal_set_aside"
    name: str
    signal_id: str | None = None
    value: Any
    problem: str


class RouteEvent(NodeEvent):
    type: Literal["route"] = "route"
    label: str | None
    """`None` for the jump to an `on_error` node. Each of several labels has an event, and no label at all is "[]"."""
    targets: list[str]


class SuperstepEndEvent(Event):
    type: Literal["superstep_end"] = "superstep_end"
    wave: int
    nodes: list[str]
    ms: float


class UndoProgressEvent(Event):
    """The undoing has begun, has finished a batch, or has ended. Each undo also has the events of a node."""

    type: Literal["undo_progress"] = "undo_progress"
    status: UndoStatus
    done: int
    left: int
    """These count visits, and each item of a map as one."""


WAVE_COUNT = "_waves"
"""A stored `GraphEndEvent` may leave `waves` empty, and give their number under this key of its `state`."""


class GraphEndEvent(Event):
    """The run has ended or paused. Subgraphs have none: their node ends."""

    type: Literal["graph_end"] = "graph_end"
    status: Status
    ms: float
    state: dict[str, Any]
    waves: list[list[str]]
    errors: dict[str, str]
    stalls: list[str]
    """For each node that is left waiting: for what, why that never came, and what to do."""
    usage: Usage | None = None


GraphStreamEvent: TypeAlias = (
    GraphStartEvent
    | GraphMigrateEvent
    | RequestEvent
    | SuperstepStartEvent
    | NodeStartEvent
    | NodeStreamEvent
    | MapProgressEvent
    | NodeEndEvent
    | NodeErrorEvent
    | NodeInterruptEvent
    | NodeWaitEvent
    | NodeWaitEndEvent
    | SignalEvent
    | SignalSetAsideEvent
    | RouteEvent
    | SuperstepEndEvent
    | UndoProgressEvent
    | GraphEndEvent
)
Plugin: TypeAlias = Callable[[GraphStreamEvent], object]


class _EventCodec(Codec[GraphStreamEvent]):
    """Stores a `RequestEvent` inside a `GraphMigrateEvent`, because the client of format 1 fails on an unknown type.

    That client sees a move to the version that the run is on, which changes nothing. No other event that it knows may
    come while a run is paused.
    """

    def dump(self, value: GraphStreamEvent, unknown: Sequence[UnknownField] = ()) -> str:
        text = super().dump(value, unknown)
        if not isinstance(value, RequestEvent):
            return text
        move = GraphMigrateEvent(
            **value.model_dump(include={"run_id", "seq", "time"}),
            from_version=value.version,
            to_version=value.version,
            requested=True,
            warnings=[f"The run has not moved. This records a request: {value}"],
        )
        return super().dump(move, [UnknownField(("request",), move, json.loads(text))])

    def load(self, text: str) -> GraphStreamEvent:
        event = super().load(text)
        if isinstance(event, GraphMigrateEvent) and (request := json.loads(text).get("request")):
            return super().load(json.dumps(request))
        return event


EVENT = _EventCodec(Annotated[GraphStreamEvent, Field(discriminator="type")], "an event of the run", defaults=True)


def known_events(texts: Iterable[str]) -> Iterator[GraphStreamEvent]:
    """Read stored events, and skip those of a type that only a later release knows."""
    for text in texts:
        with suppress(NewerFormat):
            yield EVENT.load(text)
