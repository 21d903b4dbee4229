"""Checks a signal before it is recorded, in the same way for both drivers."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast
from uuid import UUID

from wavegraph.exceptions import InvalidInput, RunConflict
from wavegraph.model.asks import Receive
from wavegraph.model.requests import Requester
from wavegraph.model.rows import RunRow
from wavegraph.model.signals import MOST_BYTES, MOST_UNRECEIVED, SentSignal
from wavegraph.model.state import Ref, State
from wavegraph.values import schemas
from wavegraph.values.encoding import encode
from wavegraph.values.record import Record
from wavegraph.values.refs import refer
from wavegraph.values.submission import check_id


@dataclass(frozen=True)
class CheckedSignal:
    sent: SentSignal
    values: dict[Ref, str]
    """The text that `sent.value` refers to, if it is too long to be its own ref."""

    @classmethod
    def of(
        cls, name: str, value: object, id: str | None = None, requester: Requester | None = None, match: object = None
    ) -> CheckedSignal:
        check_id(name, "a signal's name")
        if id is not None:
            check_id(id, "a signal's id")
        text = encode(value, "value")
        if len(text) > MOST_BYTES:
            raise InvalidInput(
                f"the signal's value takes {len(text):,} bytes as JSON, and the limit is {MOST_BYTES:,}. "
                "Store it elsewhere, and send where it is."
            )
        values: dict[Ref, str] = {}
        by, key = requester.by if requester else None, None if match is None else key_of(match)
        return cls(SentSignal(name, refer(text, values), id, by, key, requester), values)

    def check_against(self, ask: Receive) -> None:
        """Refuse a value that this receive would set aside. A type's own validators run only in the node."""
        if ask.schema:
            value = json.loads(self.values.get(self.sent.value, self.sent.value))
            what = f"the signal {self.sent.name!r}"
            schemas.check(value, ask.schema, what, of_type=ask.typed, lax=True, aliased=ask.aliased)


def key_of(match: object) -> str:
    """A number or a UUID stands for its text, because a webhook often has as text what a node has as a primary key."""
    is_id = isinstance(match, int | UUID) and not isinstance(match, bool)
    return check_id(str(match) if is_id else match, "match")


def receivers_of(record: Record, signal: SentSignal) -> Iterator[Receive]:
    """The run's open receives that would take the signal, oldest first."""
    for wait_id in [wait_id for wait_id, names in record.run.receives.items() if signal.name in names]:
        if wait := record.waits.peek(wait_id):
            ask = cast(Receive, wait.ask)
            if signal.match in (None, ask.match):
                yield ask


def is_repeat(record: Record, signal: SentSignal) -> bool:
    return signal.identity is not None and record.signal_ids.peek(signal.identity) is not None


def has_ended(run: RunRow, status: str) -> RunConflict:
    advice = "" if status == "done" else " Retry it first."
    return RunConflict(f"run {run.id!r} has ended ({status}), so it takes no signal.{advice}")


def too_many(run: RunRow) -> RunConflict:
    return RunConflict(f"run {run.id!r} may have at most {MOST_UNRECEIVED:,} signals that it has yet to receive")


def receiving(record: Record) -> list[State]:
    """The run's open receives, oldest first, as its result shows them."""
    shown = []
    for wait in record.waits.many(record.run.receives):
        ask = cast(Receive, wait.ask)
        expires = None if wait.due is None else datetime.fromtimestamp(wait.due, UTC).isoformat()
        where = {"node": wait.node, "scope": list(wait.path), "item": wait.item}
        shown.append({"names": list(ask.names), "match": ask.match, "schema": ask.schema, **where, "expires": expires})
    return shown
