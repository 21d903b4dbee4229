"""The cause of a failed run: the one node and type of error under which it is grouped with others."""

from __future__ import annotations

from typing import NamedTuple

from wavegraph.model.rows import GRAPH, Failure, Scope, Work, work_key
from wavegraph.model.text import full_name
from wavegraph.model.topology import START
from wavegraph.values.record import Record

_UNTYPED = Failure.untyped("").type


class Cause(NamedTuple):
    node: str
    """As 'subgraph/node', without the index of an item. It is empty if the run failed as a whole."""
    error: str
    """An exception's class name, or the option whose limit was reached."""
    message: str


def cause_of(record: Record) -> Cause:
    """The first undo that failed, or else the first node, as deep inside subgraphs and maps as its error arose."""
    undo = record.run.undo
    if undo and undo.failed and (cause := _of_work(record, undo.failed[0])):
        return cause
    return _of_scope(record, record.root) or Cause("", _UNTYPED, "")


def _of_scope(record: Record, scope: Scope) -> Cause | None:
    for name in scope.failed or ([START] if scope.prelude == [START] else []):
        if cause := _of_work(record, work_key(scope.id, name)):
            return cause
    if scope.limited:
        return Cause(full_name(scope.path, scope.limited[0]), "max_visits", scope.errors[scope.limited[0]])
    if message := scope.errors.get(GRAPH):
        # Unless outputs collided, the message is "deadline=30 reached" or "max_steps=50 reached".
        return Cause("/".join(scope.path), "StateCollision" if scope.collided else message.partition("=")[0], message)
    return None


def _of_work(record: Record, key: str) -> Cause | None:
    work = record.work.peek(key)
    if work is None or work.failure is None:
        return None
    inner = _inside(record, work) if work.failure.type == _UNTYPED else None
    return inner or Cause(full_name(record.scope(work.scope).path, work.node), work.failure.type, work.failure.message)


def _inside(record: Record, work: Work) -> Cause | None:
    if work.items and work.items.failed:
        [item] = record.queued_items(work, work.items.failed[:1])
        return _of_work(record, work_key(work.scope, work.node, item))
    return None if work.child is None else _of_scope(record, record.scope(work.child))
