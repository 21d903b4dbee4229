"""Once the graph has ended, the run undoes its visits unless it is done, then calls `on_end`, and only then ends.

So a run whose handlers are due is running or paused like any other. It has its private values, accepts answers, moves
with a deploy, and is not deleted by retention.
"""

from __future__ import annotations

from wavegraph.engine.core import lifecycle, outcome
from wavegraph.engine.core.step import Step
from wavegraph.engine.ending import handlers, rewind, undo
from wavegraph.model.codec import digest
from wavegraph.model.facts import Retried
from wavegraph.model.rows import ENDED, UNDOING, OnEnd, Status, Work
from wavegraph.model.topology import ON_END


def advance(step: Step) -> bool:
    """Begin the handlers that are due. It is called when the agenda is empty. Returns whether it has added to it."""
    run, root = step.run, step.record.root
    if root.status not in ENDED or run.status in ENDED:
        return False
    if log := run.undo:
        if log.status is None and root.status != "done":
            _take_over(step)
            undo.start(step, log)
        if log.status == "undoing":
            undo.advance(step, log)
        if log.status == "undoing":
            return bool(step.agenda)
    if step.topology.on_end and not (run.on_end and run.on_end.is_current):
        _take_over(step)
        _begin_on_end(step)
    return bool(step.agenda)


def status(step: Step) -> Status | None:
    """The run's status, or `None` while that depends on whether any work is busy."""
    log, on_end = step.run.undo, step.run.on_end
    if step.record.root.status not in ENDED:
        return None
    if log and log.status == "undoing":
        return None if log.batch else "running"  # With no batch, it waits for revoked tasks to stop.
    if on_end and on_end.work and step.record.work[on_end.work].phase != "failed":
        return None
    return _final_status(step)


def handler_ended(step: Step, work: Work) -> None:
    if step.run.undo and work.undoes is not None:
        undo.undo_ended(step, step.run.undo, work)
    elif work.phase == "done":  # An `on_end` that has failed is kept for `explain`.
        _forget_on_end(step)


def skip_undoing(step: Step) -> None:
    """Apply `cancel(undo=False)`. `on_end` runs all the same."""
    log = step.run.undo
    if log and log.status == "undoing":
        undo.stop(step, log)
    elif log and step.record.root.status not in ENDED:
        log.status = "skipped"


def retry(step: Step, fact: Retried, *, has_ended: bool) -> bool:
    """Do what a retry means for the handlers. Returns whether the graph is to go on as well."""
    log = step.run.undo
    if not has_ended:  # A new driver has taken over. If handlers were running, it only finishes those.
        return step.record.root.status not in ENDED
    if step.run.on_end:
        _forget_on_end(step)
        step.run.on_end.is_current = False
    if log and undo.is_incomplete(log):
        undo.retry(step, log, fact.fresh)
        return False
    if log:
        step.record.root.errors.pop(UNDOING, None)
        if log.status == "undone" and log.first_wave:
            rewind.rewind(step, log)
        for position in range(log.listed):
            del step.record.undone[str(position)]
        log.status, log.done, log.listed = None, 0, 0
    return True


def _final_status(step: Step) -> Status:
    return "failed" if step.run.undo and step.run.undo.status == "failed" else step.record.root.status


def _take_over(step: Step) -> None:
    """Prepare the run for its handlers, which no deadline applies to."""
    lifecycle.set_deadline(step, None)
    if step.run.status == "paused":
        lifecycle.revive(step)


def _begin_on_end(step: Step) -> None:
    run, root = step.run, step.record.root
    lifecycle.note_waiting(step)
    summary = step.record.put(outcome.summary(step.record, _final_status(step), step.at))
    visit = run.on_end.visit + 1 if run.on_end else 1
    work = handlers.create(step, ON_END, digest(run.uid, ON_END, visit), root.state)
    work.visit, run.on_end = visit, OnEnd(visit, summary, work.key)
    step.begin(work)


def _forget_on_end(step: Step) -> None:
    if (on_end := step.run.on_end) and on_end.work:
        handlers.forget(step, step.record.work[on_end.work])
        on_end.work = None
