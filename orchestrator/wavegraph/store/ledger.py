"""What a coordinator does in Redis: read a run's inbox, commit a step, and sweep for what is overdue."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple
from uuid import uuid4

from wavegraph.exceptions import DamagedRecord
from wavegraph.model import routing
from wavegraph.model.codec import check_format
from wavegraph.model.commands import ORDER, Command, Export, Post, Start, Stop, Wake
from wavegraph.model.events import EVENT, GraphStreamEvent
from wavegraph.model.facts import FACT, Fact
from wavegraph.model.record import Record
from wavegraph.model.routing import Send
from wavegraph.model.rows import Run
from wavegraph.model.spans import SPANS
from wavegraph.model.text import storable
from wavegraph.model.values import dumps
from wavegraph.store.database import Database
from wavegraph.store.metrics import increments
from wavegraph.store.records import FEW_ROWS, StoredRows, record_of

_FACTS_IN_A_STEP = 2_000
_RUNS_IN_A_SWEEP = 100
_ERRORS_IN_A_ROW = 3
_SPANS_IN_AN_ENTRY = 20
_LONGEST_FAULT = 2_000


@dataclass
class Reading:
    """A record at one revision, and the facts that it has yet to see."""

    source: StoredRows
    record: Record
    facts: list[Fact]
    now: float


class Overdue(NamedTuple):
    runs: list[str]
    lost: list[Send]
    admitted: list[Send]
    """Parked tickets for which their limit now has room."""
    pause: float


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, uid: str, earlier: Reading | None = None) -> Reading | None:
        """`None` if there is nothing to do. The record of `earlier` is used again if it is still current."""
        known = earlier and earlier.source.revision
        reply = self._database.script("read", uid, known or "", _FACTS_IN_A_STEP, FEW_ROWS)
        if reply is None:
            return None
        found, revision, now, inbox, fields = reply
        check_format(found, "the run's record")
        facts = [fact_of(entry) for entry in inbox]
        if earlier and revision == known:
            return Reading(earlier.source, earlier.record, facts, float(now))
        source = StoredRows(self._database, uid, revision)
        return Reading(source, record_of(source, fields), facts, float(now))

    def commit(
        self, reading: Reading, commands: Sequence[Command], events: Sequence[GraphStreamEvent]
    ) -> list[Send] | None:
        """The messages to send, or `None` if another coordinator got there first and nothing was changed."""
        run, source = reading.record.run, reading.source
        changes = reading.record.flush()
        stops = [command.ticket for command in commands if isinstance(command, Stop)]
        starts = {command.order.ticket: command for command in commands if isinstance(command, Start)}
        for ticket in stops:
            starts.pop(ticket, None)
        spans = [command.span for command in commands if isinstance(command, Export)]
        revision = uuid4().hex
        sends = self._database.script(
            "commit",
            *(source.uid, source.revision or "", revision, len(reading.facts), run.status, run.version),
            {name: text for name, text in changes.rows.items() if text is not None},
            [name for name, text in changes.rows.items() if text is None],
            changes.values,
            [EVENT.dump(event) for event in events],
            _chords(run, [start for start in starts.values() if not start.again]),
            {ticket: ORDER.dump(start.order) for ticket, start in starts.items() if start.again},
            stops,
            {each.timer: "" if each.at is None else each.at for each in commands if isinstance(each, Wake)},
            {each.question: "open" if each.open else "" for each in commands if isinstance(each, Post)},
            [SPANS.dump(spans[at : at + _SPANS_IN_AN_ENTRY]) for at in range(0, len(spans), _SPANS_IN_AN_ENTRY)],
            increments(events),
        )
        if sends is None:
            return None
        source.revision = revision
        return [Send(*send) for send in sends]

    def sweep(self, lease: float, patience: float = 1) -> Overdue:
        """`patience` is how long a message may be neither in its queue nor claimed."""
        runs, lost, admitted, pause = self._database.script("sweep", lease, patience, _RUNS_IN_A_SWEEP)
        return Overdue(runs, [Send(*send) for send in lost], [Send(*send) for send in admitted], float(pause))

    def blame(self, uid: str, fault: str) -> bool:
        """Count an error against the run. True if it has repeated, and the run is now failed."""
        return bool(self._database.script("blame", uid, uuid4().hex, storable(fault, _LONGEST_FAULT), _ERRORS_IN_A_ROW))


def fact_of(entry: str) -> Fact:
    try:
        found, at, text = entry.split(" ", 2)
        check_format(found, "a fact in the run's inbox")
        fact = FACT.load(text)
        fact.at = float(at)
    except ValueError:
        raise DamagedRecord("a fact in the run's inbox is damaged") from None
    return fact


def _chords(run: Run, starts: list[Start]) -> list[object]:
    """What one step starts in one scope is one chord: a wave, or a later dispatch within it."""
    chords: dict[int, list[Start]] = {}
    for start in starts:
        chords.setdefault(start.order.snapshot.scope, []).append(start)
    flat: list[object] = []
    for members in chords.values():
        for position, start in enumerate(members):
            order = start.order
            hold: dict[str, object] = {
                "work": order.work,
                "version": run.version,
                "queue": routing.queue_name(run.graph, run.version, start.queue),
                "chord": f"{run.uid}.{members[0].order.ticket}",
                "position": position,
                "size": len(members),
                "traceparent": order.traceparent or "",
            }
            if order.quota:
                hold["quota"] = asdict(order.quota)
            flat += (order.ticket, ORDER.dump(order), dumps(hold), routing.level(run.priority, bulk=start.bulk))
    return flat
