"""The undo log: an entry for each visit of a node that has an undo, in the order in which they were first sent.

A work row is deleted once it is merged, so its entry follows it until then, and keeps what the undo will need. Each
entry is a row of its own, because a map adds one for every item.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wavegraph.engine.core import state
from wavegraph.model.facts import Outcome, Report, Revoked, Started
from wavegraph.model.rows import Place, UndoEntry, UndoLog, WaveStart, Work

if TYPE_CHECKING:
    from wavegraph.engine.core.step import Step


def moved(step: Step, work: Work) -> None:
    """Keep the entry of work that has changed phase up to date, and add one if it needs it."""
    if not (step.run.undo or step.topology.undoable):
        return
    # Work that waits is looked at too, because a deploy may have given its node an undo meanwhile.
    if (work.phase in ("queued", "nested") or work.waits) and work.stage == "run" and not _entry_of(step, work):
        spec = step.spec(work)
        if spec.undo and (work.item is not None or not spec.map):
            _append(step, work)
    update(step, work, began=work.phase in ("running", "nested"))


def update(step: Step, work: Work, *, began: bool = False) -> None:
    """Copy the work's progress to its entry, if it has one."""
    if (log := step.run.undo) and (entry := _entry_of(step, work)):
        entry.snapshot, entry.steps, entry.output = work.snapshot, work.steps, work.output
        entry.replaced = work.replaced
        if began or work.steps or work.waits:
            _note_begun(log, entry)


def remove(step: Step, log: UndoLog, position: int) -> None:
    """Delete an entry that has been undone, or that never began."""
    entry = step.record.undo_entries[str(position)]
    log.left -= entry.began
    name = _signature(step, entry)
    log.nodes[name] -= 1
    if not log.nodes[name]:
        del log.nodes[name]
    del step.record.undo_entries[str(position)]


def await_stop(step: Step, work: Work) -> bool:
    """Whether undos must wait for the code of the task that is being revoked. If so, they do from now on."""
    log = step.run.undo
    if not log or log.status in ("skipped", "stopped") or work.task_id is None:
        return False
    if work.undoes is None and all(each.logged_at is None for each in outwards(step, work)):
        return False
    log.stopping[work.task_id] = work.logged_at if _entry_of(step, work) else None
    log.stopped_by = step.now + step.options.lease_seconds
    return True


def note_report(step: Step, report: Report) -> None:
    """Follow a revoked task that undos wait for. Its work may be gone, if its subgraph has been visited again."""
    if not (log := step.run.undo) or report.task_id not in log.stopping:
        return
    if isinstance(report, Outcome | Revoked):
        del log.stopping[report.task_id]
    elif isinstance(report, Started) and (position := log.stopping[report.task_id]) is not None:
        _note_begun(log, step.record.undo_entries[str(position)])


def _note_begun(log: UndoLog, entry: UndoEntry) -> None:
    log.left += not entry.began
    entry.began = True


def _append(step: Step, work: Work) -> None:
    log = step.run.undo = step.run.undo or UndoLog()
    entry = UndoEntry([], work.identity, work.visit, work.snapshot, [])
    for each in reversed(list(outwards(step, work))):
        scope = step.scope_of(each)
        entry.places.append(Place(scope.waves, each.node, each.item))
        if scope.item is None:
            entry.starts.append(WaveStart(scope.id, scope.waves, state.snapshot(step, scope), dict(scope.added)))
        scope.is_logged |= scope.item is None or each is work
    step.record.undo_entries[str(log.size)] = entry
    work.logged_at, log.size = log.size, log.size + 1
    name = _signature(step, entry)
    log.nodes[name] = log.nodes.get(name, 0) + 1


def _entry_of(step: Step, work: Work) -> UndoEntry | None:
    """Work that has got a new identity has none, since its earlier visit is to be undone under the earlier key."""
    entry = None if work.logged_at is None else step.record.undo_entries.get(str(work.logged_at))
    return entry if entry and entry.identity == work.identity else None


def outwards(step: Step, work: Work) -> Iterator[Work]:
    """The work, and then that of each subgraph that encloses it."""
    yield work
    while (parent := step.scope_of(work).parent) is not None:
        yield (work := step.record.work[parent])


def _signature(step: Step, entry: UndoEntry) -> str:
    return "/".join(spec.signature for spec in step.topology.along([place.node for place in entry.places]))
