"""Finds and deletes the rows that belong to a piece of work, through any depth of subgraphs and maps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from wavegraph.model.rows import Scope, Work, work_key
from wavegraph.values.record import Record


def read_ahead(record: Record, keys: list[str]) -> None:
    """Read the work that has these keys, if it exists, and what moving it will read, in a few round trips."""
    record.work.load(keys)
    if record.run.undo:
        works = [work for work in map(record.work.peek, keys) if work]
        positions = (position for work in works for position in (work.logged_at, work.undoes))
        record.undo_entries.load(str(position) for position in positions if position is not None)
        record.scopes.load({str(work.scope): None for work in works})


def load(record: Record, keys: list[str]) -> list[Work]:
    read_ahead(record, keys)
    return record.work.many(keys)


def current_work(record: Record, scope: Scope) -> list[Work]:
    """The work of the open wave or prelude, finished or not."""
    names = record.waves[f"{scope.id}/{scope.waves}"].nodes if scope.in_wave else scope.prelude
    return record.work.many([work_key(scope.id, name) for name in names])


def kept_work(record: Record, scope: Scope) -> list[Work]:
    """The current work, and the failed visits that may get another turn."""
    names = dict.fromkeys([*scope.failed, *scope.handled, *scope.retry_pending])
    return current_work(record, scope) + record.work.many(work_key(scope.id, name) for name in names)


def handlers(record: Record) -> list[Work]:
    """The undos and the `on_end` that have been begun and have not succeeded."""
    log, on_end = record.run.undo, record.run.on_end
    return load(record, [*(log.batch if log else ()), *([on_end.work] if on_end and on_end.work else ())])


def inside(record: Record, work: Work) -> list[Work]:
    """The unfinished items of a map, or the kept work of a subgraph."""
    if work.items:
        indexes = work.items.in_flight + sorted(record.queued_items(work, [*work.items.again, *work.items.failed]))
        return load(record, [work_key(work.scope, work.node, index) for index in indexes])
    return [] if work.child is None else kept_work(record, record.scope(work.child))


def walk(record: Record, works: Iterable[Work]) -> Iterator[Work]:
    """These and all the work inside them, outermost first."""
    for work in works:
        yield work
        yield from walk(record, inside(record, work))


def forget(record: Record, work: Work) -> None:
    """Delete the work's rows, and those of all that is inside it."""
    forget_inside(record, work)
    forget_journal(record, work)
    del record.work[work.key]


def forget_journal(record: Record, work: Work) -> None:
    for index in range(work.steps if work.logged_at is None else 0):  # An undo may yet read the journal.
        del record.journal[f"{work.identity}/{index}"]
    work.steps = 0


def forget_inside(record: Record, work: Work) -> None:
    for inner in inside(record, work):
        forget(record, inner)
    if work.items:
        for index in range(work.items.size):
            del record.items[f"{work.key}/in/{index}"], record.items[f"{work.key}/out/{index}"]
        for position in (*work.items.again, *work.items.failed):
            del record.items[f"{work.key}/line/{position}"]
    if work.child is not None:
        _forget_scope(record, record.scope(work.child))
    work.items = work.child = None


def _forget_scope(record: Record, scope: Scope) -> None:
    ran = [name for wave in record.waves_of(scope) for name in wave.nodes]
    for name in {*ran, *scope.triggered, *scope.jumps}:
        del record.node_states[f"{scope.id}/{name}"]
    for number in () if scope.is_logged and scope.item is None else range(1, scope.waves + 1):
        del record.waves[f"{scope.id}/{number}"]
    for index in range(0 if scope.is_logged else scope.state.top + 1):
        del record.patches[f"{scope.id}/{index}"]
    del record.scopes[str(scope.id)]
