"""The engine's entry point. It takes facts, and returns commands and events."""

from __future__ import annotations

from collections.abc import Sequence

from wavegraph.engine.core import attempts, lifecycle, requests, starting, waves
from wavegraph.engine.core.step import CLOCK_RESOLUTION, Step, StepOptions
from wavegraph.engine.ending import sequence, undo_log
from wavegraph.engine.nested import bound, maps, subgraphs, tree
from wavegraph.engine.recovery import migration, resume
from wavegraph.engine.waits import celery_reports, signals, waiting
from wavegraph.model import facts
from wavegraph.model.commands import Command
from wavegraph.model.events import GraphStreamEvent
from wavegraph.model.facts import Fact
from wavegraph.model.rows import ENDED, Failure, RunRow, Scope, Work
from wavegraph.model.topology import Topology
from wavegraph.values.record import Record

_AFTER_THE_END = facts.Retried | facts.Started | facts.Journalled | facts.SignalFact
"""The facts that count even when the run has ended."""


def step(
    topology: Topology, record: Record, inbox: Sequence[Fact], now: float, options: StepOptions | None = None
) -> tuple[list[Command], list[GraphStreamEvent]]:
    """Apply the facts to `record`, whose `flush()` then gives the changes. Store those before acting on the rest.

    The same arguments always give the same answer.
    """
    this = Step(topology, record, now, options)
    tree.read_ahead(record, [fact.work for fact in inbox if isinstance(fact, facts.Report)])
    # Read in one round trip the sizes of what is added to reduced keys, and of items' results, whose key is "".
    outputs = (fact.output for fact in inbox if isinstance(fact, facts.Succeeded))
    record.load_sizes(output[key] for output in outputs for key in ("", *topology.reducers) if key in output)
    had_held_back = bool(this.run.held_back)
    for fact in inbox:
        if this.run.status in ENDED and not (isinstance(fact, _AFTER_THE_END) or celery_reports.concerns(fact)):
            continue
        this.at = fact.at or now
        _apply(this, fact)
        while this.agenda or bound.release(this) or sequence.advance(this):
            if this.agenda:
                _follow_up(this, this.agenda.popleft())
        lifecycle.update_status(this)
    bound.set_timer(this, may_be_set=had_held_back)
    maps.announce_progress(this)
    return this.commands, this.events


def version_for(run: RunRow, fact: Fact) -> str:
    """The version whose topology `step` must be given for this fact."""
    return fact.version if isinstance(fact, facts.Retried | facts.Migrated) else run.version


def _apply(step: Step, fact: Fact) -> None:
    match fact:
        case _ if celery_reports.concerns(fact):
            celery_reports.apply(step, fact)
        case facts.Report():
            undo_log.note_report(step, fact)
            if work := step.record.work.get(fact.work):
                _apply_report(step, work, fact)
        case facts.Submitted():
            lifecycle.submit(step, fact)
        case facts.Answered():
            if fact.feature:
                step.require(fact.feature)
            requests.announce(step, "answer", fact.requester, question=fact.question)
            waiting.resolve(step, fact.question, fact.value, fact.by)
        case facts.Signalled():
            signals.arrive(step, fact.signal)
        case facts.SignalOffered():
            signals.consider(step, fact)
        case facts.ChildReported():
            waiting.resolve_child(step, fact)
        case facts.Cancelled():
            requests.announce(step, "cancel", fact.requester)
            lifecycle.abort(step, "cancelled", undo=fact.undo)
        case facts.Retried():
            lifecycle.retry(step, fact)
        case facts.Migrated():
            migration.migrate(step, fact)
        case facts.Recovered():
            resume.recover(step, is_new_driver=fact.is_new_driver)
        case facts.TurnCame():
            starting.take_turn(step, fact)
        case facts.Woke():
            _wake(step, fact)


def _apply_report(step: Step, work: Work, report: facts.Report) -> None:
    if report.task_id != work.task_id:
        # A step that a revoked task journalled has had its effect, so it is kept. That is not possible once a new task
        # has been sent, because the new task was given the journal without it.
        if isinstance(report, facts.Journalled) and report.task_id == work.revoked and work.task_id is None:
            attempts.journalled(step, work, report)
        elif isinstance(report, facts.Started) and report.task_id == work.revoked:
            undo_log.update(step, work, began=True)  # A worker claimed it before the revocation was committed.
        return
    match report:
        case facts.Started():
            attempts.started(step, work, report.worker)
        case facts.Succeeded():
            work.task_id = None
            attempts.succeed(step, work, report)
        case facts.Failed():
            work.task_id = None
            attempts.fail(step, work, report.failure, retryable=report.retryable, is_logged=True)
        case facts.Asked():
            work.task_id = None
            waiting.suspend(step, work, report.asks)
        case facts.Emitted():
            attempts.emitted(step, work, report.data)
        case facts.Journalled():
            attempts.journalled(step, work, report)
        case facts.Lost():
            attempts.lost(step, work, report.handed_back)


def _wake(step: Step, fact: facts.Woke) -> None:
    """Handle a timer: the run's deadline, a wait's timeout, an undo's patience, a backoff or a node's timeout."""
    kind, key = fact.timer.split("/", 1)
    # The timer may have been set to a later time since it went off.
    if kind == "run" and step.is_due(step.run.due):
        lifecycle.abort(step, "failed", f"deadline={step.run.deadline:g} reached")
    elif kind == "start":
        starting.start_if_ready(step)
    elif kind == "stopping" and (log := step.run.undo) and step.is_due(log.stopped_by):
        # Only the timer ends this wait, because only its fact is sure to follow any claim of the revoked tasks.
        log.stopping = {}
    elif kind in waiting.KINDS and step.is_due((wait := step.record.waits[key]).due):
        waiting.time_out(step, wait)
    elif kind == "work" and (work := step.record.work.get(key)) and step.is_due(work.due):
        if work.phase == "backoff":
            # The timeout of a task that a move has revoked must not pass for the timer that follows that move.
            if fact.due is None or abs(fact.due - (work.due or 0)) < CLOCK_RESOLUTION:
                step.begin(work)
        else:
            resume.halt(step, [work])
            attempts.fail(
                step, work, Failure.of("TimeoutError", f"still running after timeout={step.spec(work).timeout:g}")
            )


def _follow_up(step: Step, subject: Work | Scope) -> None:
    """Handle one entry of the agenda: a scope with nothing pending, or work that is to begin or has ended."""
    if isinstance(subject, Scope):
        if subject.status == "running":
            waves.advance(step, subject)
        elif subject.parent is not None:
            subgraphs.end(step, subject)
    elif subject.phase == "idle":
        _begin(step, subject)
    elif step.scope_of(subject).is_handler:
        sequence.handler_ended(step, subject)
    elif subject.item is not None:
        maps.item_ended(step, subject)
    else:
        waves.work_ended(step, subject)


def _begin(step: Step, work: Work) -> None:
    spec = step.spec(work)
    if work.stage == "run" and spec.map and work.item is None:
        maps.begin(step, work)
    elif work.stage == "run" and spec.graph:
        subgraphs.begin(step, work)
    else:
        attempts.dispatch(step, work, spec)
