"""What the rules share during one step."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from wavegraph.engine.core import spans
from wavegraph.engine.core.wiring import wiring_of
from wavegraph.engine.ending import undo_log
from wavegraph.model.blobs import USE_A_BLOB
from wavegraph.model.commands import Command, Wake, work_timer
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.rows import BUSY, Failure, Phase, Scope, Work, work_key
from wavegraph.model.topology import START, NodeSpec, Topology
from wavegraph.settings import LEASE_SECONDS, MAX_VALUE_BYTES
from wavegraph.values.record import Record

CLOCK_RESOLUTION = 0.001


@dataclass(frozen=True)
class StepOptions:
    """What a driver tells the engine about its surroundings."""

    max_value_bytes: int = MAX_VALUE_BYTES
    features: Collection[str] = ()
    """The features that the engine may use, because every process that may handle the run supports them."""
    lease_seconds: float = LEASE_SECONDS
    """The longest that an undo waits for the code of a revoked task to stop."""
    most_begun: float = math.inf
    """Once a step has begun this many nodes and items, what is held back waits for the next step."""
    key_id: str = ""
    """Of the encryption key that the run is written with. Its entries of the cache are named and stored under it."""


class Step:
    """One call of the engine: the run's record, and the commands and events that the rules have produced so far."""

    def __init__(self, topology: Topology, record: Record, now: float, options: StepOptions | None = None) -> None:
        self.options = options or StepOptions()
        self.topology = topology
        self.record = record
        self.run = record.run
        self.now = now
        self.at = now
        """When the fact that is being applied happened."""
        self.commands: list[Command] = []
        self.events: list[GraphStreamEvent] = []
        self.agenda: deque[Work | Scope] = deque()
        """What this step has yet to handle: work that is to begin or has ended, and scopes with nothing pending."""
        self.progressed: dict[str, Work] = {}
        """Maps whose progress has not been announced."""
        self.begun = 0
        """How much work this step has begun."""

    def graph(self, scope: Scope) -> Topology:
        return self.topology.at(scope.path)

    def scope_of(self, work: Work) -> Scope:
        return self.record.scope(work.scope)

    def graph_of(self, work: Work) -> Topology:
        return self.graph(self.scope_of(work))

    def spec(self, work: Work) -> NodeSpec:
        graph = self.graph_of(work)
        if work.node == START:
            return NodeSpec(START, queue=graph.specs[wiring_of(graph).targets[START][0]].queue)
        return graph.runnable[work.node]

    def item_of(self, work: Work) -> int | None:
        """The item of a map that the work is, or lies inside."""
        return self.scope_of(work).item if work.item is None else work.item

    def item_path_of(self, work: Work) -> list[int]:
        """Every item that the work is or lies inside, outermost first."""
        return self.scope_of(work).item_path + ([] if work.item is None else [work.item])

    def owner_of(self, work: Work) -> str | None:
        """The key of the map or subgraph that the work is directly inside."""
        scope = self.scope_of(work)
        return scope.parent if work.item is None or scope.is_handler else work_key(work.scope, work.node)

    def move(self, work: Work, phase: Phase, *, wake_in: float | None = None) -> None:
        """Change the work's phase. A phase has at most one timer, which is cleared when the phase ends."""
        self.run.busy += (phase in BUSY) - (work.phase in BUSY)
        work.phase, work.since = phase, self.at
        spans.moved(self, work)
        undo_log.moved(self, work)
        due = None if wake_in is None else self.at + wake_in
        if due != work.due:
            work.due = due
            self.commands.append(Wake(work_timer(work.key), due))

    def is_due(self, time: float | None) -> bool:
        return time is not None and time <= self.at + CLOCK_RESOLUTION

    def change_version(self, version: str) -> None:
        """Put the run on the version whose topology this step has."""
        self.run.version = version
        self.run.features = sorted({*self.run.features, *self.topology.features})

    def use(self, feature: str) -> bool:
        """Whether the feature may be used. If so, the run needs it from now on."""
        if feature in self.options.features:
            self.require(feature)
        return feature in self.options.features

    def require(self, feature: str) -> None:
        """The run needs the feature from now on, even if it then has to wait for a process that has it."""
        if feature not in self.run.features:
            self.run.features.append(feature)

    def too_large(self, subject: str, size: int) -> Failure | None:
        """The failure for a value that the engine would make, if it is over the limit."""
        if size <= self.options.max_value_bytes:
            return None
        limit = f"the limit is {self.options.max_value_bytes:,} (WAVEGRAPH_MAX_VALUE_BYTES)"
        return Failure.of("InvalidInput", f"{subject} {size:,} bytes as JSON, and {limit}. {USE_A_BLOB}")

    def begin(self, work: Work) -> None:
        """Store the work, and have it started later in this step."""
        self.begun += 1
        self.record.work[work.key] = work
        self.move(work, "idle")
        self.agenda.append(work)

    def emit(self, kind: type[GraphStreamEvent], scope: Scope, since: float | None = None, /, **fields: Any) -> None:
        """Add an event. One that ends something gets its `ms` from `since`."""
        self.run.seq += 1
        if since is not None:
            fields["ms"] = milliseconds(self.at - since)
        fields.setdefault("item_path", scope.item_path)
        time = datetime.fromtimestamp(self.at, UTC)
        self.events.append(kind(run_id=self.run.id, seq=self.run.seq, time=time, scope=scope.path, **fields))

    def emit_for(self, kind: type[GraphStreamEvent], work: Work, since: float | None = None, /, **fields: Any) -> None:
        """Add an event about this work. The check of a graph's input has no events."""
        if work.node == START:
            return
        fields.update(item=self.item_of(work), item_path=self.item_path_of(work))
        self.emit(kind, self.scope_of(work), since, node=work.node, visit=work.visit, attempt=work.attempt, **fields)


def milliseconds(seconds: float) -> float:
    """A duration in milliseconds, to the microsecond. It is zero if the clock was set back."""
    return round(seconds * 1e6) / 1000 if seconds > 0 else 0.0
