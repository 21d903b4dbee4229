"""Findings about a run's undoing and its `on_end`. What a handler waits for is reported as for any node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from wavegraph.client.explain.findings import Finding
from wavegraph.client.explain.survey import Survey, WorkView, finding_for, subject
from wavegraph.client.phrases import command
from wavegraph.model.rows import ENDED, UndoLog
from wavegraph.model.text import counted, listing, storable
from wavegraph.model.topology import ON_END

_LONGEST_ERROR = 500
_NAMES_READ = 20


def findings(survey: Survey) -> Iterator[Finding]:
    failed = [view for view in survey.views if view.frame.scope.is_handler and view.work.phase == "failed"]
    if log := survey.run.undo:
        if undos := [view for view in failed if view.work.node != ON_END]:
            yield _failure(undos)
        yield from _undoing(survey, log)
    if on_end := [view for view in failed if view.work.node == ON_END]:
        yield replace(_failure(on_end), kind="on_end", remedy="That does not change the run's result.")
    elif survey.run.on_end and survey.run.on_end.work:
        yield Finding("on_end", "Its result is settled. The run ends once its on_end has, which no cancel stops.")


def without_stale_advice(survey: Survey, failures: Iterator[Finding]) -> Iterator[Finding]:
    """Once a visit is undone, a retry no longer goes on from the failure. `findings` says what it does instead."""
    is_undone = survey.run.undo and survey.run.undo.first_wave
    return (replace(finding, remedy="") if is_undone else finding for finding in failures)


def _failure(views: list[WorkView]) -> Finding:
    failure = views[0].work.failure
    assert failure
    text = f"{subject(views, 'failed')} for good: {storable(failure.message, _LONGEST_ERROR)}"
    return finding_for(views, "undo_failed", text, traceback=failure.traceback)


def _undone_nodes(survey: Survey, log: UndoLog) -> str:
    """A clause with its leading comma, which names the nodes in the order in which they were undone."""
    keys = [str(position) for position in range(min(log.listed, _NAMES_READ))]
    survey.record.undone.load(keys)
    names = dict.fromkeys(name for key in keys if (name := survey.record.undone.peek(key)))
    return f", {'of' if len(keys) == log.listed else 'starting with'} {listing(names)}" if names else ""


def _undoing(survey: Survey, log: UndoLog) -> Iterator[Finding]:
    run, done, left = survey.run, counted(log.done, "visit"), f"{log.left:,} to go"
    if log.status == "undoing":
        cause = {"cancelled": "was cancelled", "stalled": "has stalled"}.get(survey.record.root.status, "has failed")
        text = f"It {cause}, and is undoing its work: {done} undone, {left}."
        if not log.batch:
            tasks = counted(len(log.stopping), "stopped task")
            text += f" It goes on once the code of {tasks} has ended, or else {survey.until(log.stopped_by)}."
        yield Finding("undo", text, f"To leave the rest as it is: {command('cancel', run.id, '--no-undo')}.")
    elif log.status in ("failed", "stopped") and log.first_wave:
        cause = "an undo failed" if log.status == "failed" else "a cancel stopped it"
        remedy = survey.advise_retry("To finish the undoing, and do nothing else: {}.") if run.status in ENDED else ""
        yield Finding("undo", f"The undoing is incomplete, because {cause}: {done} undone, {left}.", remedy)
    elif log.status == "undone" and log.first_wave:
        advice = f"To run everything from wave {log.first_wave:,} on again, with new idempotency keys: {{}}."
        remedy = survey.advise_retry(advice) if run.status in ENDED else ""
        yield Finding("undo", f"It has been undone: {done}{_undone_nodes(survey, log)}.", remedy)
    elif log.status and log.left:
        yield Finding("undo", f"The cancel asked for no undoing, so it has left {counted(log.left, 'visit')} in place.")
