"""The undoing: it takes entries off the end of the undo log, and runs their undos.

Visits are undone one at a time, but for the items of maps. Those that lie next to each other in the log and ran side by
side are undone together, as a *batch*. The next batch begins when the whole of the last has succeeded.
"""

from __future__ import annotations

from collections.abc import Sequence

from wavegraph.engine.core import waves
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import handlers, rewind, undo_log
from wavegraph.engine.nested import tree
from wavegraph.engine.recovery import resume
from wavegraph.model.codec import digest
from wavegraph.model.commands import STOPPING_TIMER, Wake
from wavegraph.model.events import UndoProgressEvent
from wavegraph.model.rows import UNDOING, Place, UndoEntry, UndoLog, UndoStatus, Work
from wavegraph.model.text import counted, full_name
from wavegraph.model.topology import undo_name


def start(step: Step, log: UndoLog) -> None:
    _announce(step, log, "undoing")


def advance(step: Step, log: UndoLog) -> None:
    """Begin the next batch if the last has ended, or else end the undoing if nothing more can be done."""
    if len(log.batch) > len(log.failed):
        return
    if log.failed:
        _fail(step, log)
    elif log.stopping:
        step.commands.append(Wake(STOPPING_TIMER, log.stopped_by))
    else:
        _stop_waiting(step, log)
        _begin_batch(step, log)
        if not log.batch:
            _announce(step, log, "undone")


def undo_ended(step: Step, log: UndoLog, work: Work) -> None:
    assert work.undoes is not None
    if work.phase == "failed":
        log.failed.append(work.key)
        return
    _list_as_undone(step, log, step.record.undo_entries[str(work.undoes)])
    undo_log.remove(step, log, work.undoes)
    log.done += 1
    log.batch.remove(work.key)
    handlers.forget(step, work)
    if not log.batch and log.left:
        _announce(step, log, "undoing")


def stop(step: Step, log: UndoLog) -> None:
    """Halt the undoing, because of `cancel(undo=False)`."""
    log.status = "stopped"  # so that nothing waits for the tasks that are revoked next
    resume.halt(step, tree.load(step.record, log.batch))
    if log.failed:
        _fail(step, log)
    else:
        _leave_incomplete(step, log, "stopped", "cancel(undo=False) stopped the undoing")


def is_incomplete(log: UndoLog) -> bool:
    """Whether some undo has been begun and others are left, so that the run can only go on undoing."""
    return log.status in ("failed", "stopped") and log.first_wave is not None


def retry(step: Step, log: UndoLog, fresh: str | None) -> None:
    """Give the undos that failed or were halted another turn."""
    step.record.root.errors.pop(UNDOING, None)
    works, log.failed = tree.load(step.record, log.batch), []
    _announce(step, log, "undoing")
    if fresh:
        resume.reset_identities(step, works, fresh)
    for work in works:
        waves.next_turn(step, work)


def _begin_batch(step: Step, log: UndoLog) -> None:
    entries, batch, top = step.record.undo_entries, _Batch(step), log.size
    while log.size and len(log.batch) < max(step.run.window, step.topology.largest_concurrency):
        position = log.size - 1
        if (taken := top - log.size).bit_count() == 1:  # Read twice as far ahead each time that this has doubled.
            entries.load(map(str, range(max(log.size - taken, 0), log.size)))
        entry = entries[str(position)]
        if not entry.began:
            undo_log.remove(step, log, position)
        elif batch.admit(entry.places):
            _begin_undo(step, log, entry, position)
        else:
            return
        log.size = position


def _begin_undo(step: Step, log: UndoLog, entry: UndoEntry, position: int) -> None:
    *inside, place = entry.places
    work = handlers.create(step, undo_name(place.node), digest(entry.identity, "undo"), entry.snapshot, inside)
    work.item, work.visit, work.undoes = place.item, entry.visit, position
    log.batch.append(work.key)
    if log.first_wave != entry.places[0].wave:
        log.listed_maps = []
    rewind.note_undo(log, entry)
    step.begin(work)


class _Batch:
    """Decides which entries may be undone together.

    Two entries ran side by side if, at the first level where their places differ, those are in the same wave.
    """

    def __init__(self, step: Step) -> None:
        self._step = step
        self._is_closed = False
        self._whole: set[tuple[Place, ...]] = set()
        """The places of the entries that have been admitted."""
        self._waves: dict[tuple[Place, ...], int] = {}
        """For each scope that they lie in, by the places that lead to it: their wave there."""
        self._items: dict[tuple[tuple[Place, ...], str], set[int | None]] = {}
        """For each node that they lie in: their items there."""

    def admit(self, places: Sequence[Place]) -> bool:
        """Add an entry, unless it must wait for those before it. Once this returns False, it is not called again."""
        is_in_map = any(place.item is not None for place in places)
        if self._is_closed or (self._whole and not is_in_map):
            return False
        self._is_closed = not is_in_map
        specs = self._step.topology.along([place.node for place in places])
        for depth, (place, spec) in enumerate(zip(places, specs, strict=True)):
            outer = tuple(places[:depth])
            items = self._items.setdefault((outer, place.node), set())
            items.add(place.item)
            is_full = spec.map and spec.map.concurrency and len(items) > spec.map.concurrency
            if is_full or self._waves.setdefault(outer, place.wave) != place.wave or (*outer, place) in self._whole:
                return False
        self._whole.add(tuple(places))
        return tuple(places) not in self._waves  # A subgraph's own undo comes after those of the nodes inside it.


def _list_as_undone(step: Step, log: UndoLog, entry: UndoEntry) -> None:
    """Add the node to the result's `_undone`. All the items of one visit of a map are listed as one."""
    name = "/".join(place.node for place in entry.places)
    if any(place.item is not None for place in entry.places):
        visit = digest(name, [start.wave for start in entry.starts])
        if visit in log.listed_maps:
            return
        log.listed_maps.append(visit)
    step.record.undone[str(log.listed)] = name
    log.listed += 1


def _fail(step: Step, log: UndoLog) -> None:
    work = step.record.work[log.failed[0]]
    assert work.failure and work.undoes is not None
    node = step.record.undo_entries[str(work.undoes)].places[-1].node
    name = full_name(step.scope_of(work).path, node, *step.item_path_of(work))
    _leave_incomplete(step, log, "failed", f"the undo of {name!r} failed with {work.failure.message}")


def _leave_incomplete(step: Step, log: UndoLog, status: UndoStatus, cause: str) -> None:
    _stop_waiting(step, log)
    step.record.root.errors[UNDOING] = f"{counted(log.left, 'visit')} not undone: {cause}"
    _announce(step, log, status)


def _stop_waiting(step: Step, log: UndoLog) -> None:
    if log.stopped_by:
        log.stopping, log.stopped_by = {}, 0
        step.commands.append(Wake(STOPPING_TIMER, None))


def _announce(step: Step, log: UndoLog, status: UndoStatus) -> None:
    log.status = status
    step.emit(UndoProgressEvent, step.record.root, status=status, done=log.done, left=log.left)
