"""The rules that every kind of wait shares.

A node that needs a result from outside stops, and its work holds no task. Once each of its waits has a result, it
starts again from its first line, and this time the calls return those results.
"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from wavegraph.engine.core import attempts, spans
from wavegraph.engine.core.step import Step
from wavegraph.engine.waits import celery_tasks, children, questions, receives, sleeps
from wavegraph.engine.waits.kind import WaitKind
from wavegraph.model.asks import Ask, ContextAsk
from wavegraph.model.commands import Wake, wait_timer
from wavegraph.model.events import NodeWaitEndEvent, NodeWaitEvent, WaitOutcome
from wavegraph.model.facts import ChildReported
from wavegraph.model.formats import WAITS
from wavegraph.model.rows import Failure, Wait, Work
from wavegraph.model.state import Ref
from wavegraph.model.text import full_name

KINDS: dict[str, WaitKind[Any]] = {
    "question": questions.Questions(),
    "sleep": sleeps.Sleeps(),
    "receive": receives.Receives(),
    "task": celery_tasks.CeleryTasks(),
    "call": children.Children(),
    "spawn": children.Children(),
}


def suspend(step: Step, work: Work, asks: list[Ask]) -> None:
    """Open a wait for each thing that the node has asked for."""
    step.move(work, "asking")
    for kind in dict.fromkeys(ask.kind for ask in asks):
        spans.note(step, work, kind)
    # All are opened first, because a kind may resolve its wait at once, and the work must still wait for the others.
    for wait in [_open(step, work, ask) for ask in asks]:
        KINDS[wait.ask.kind].opened(step, work, wait, wait.ask)
        if at_hand := KINDS[wait.ask.kind].result_at_hand(step, wait, wait.ask):
            resolve(step, wait.ask.id, at_hand[0], outcome=at_hand[1])


def resolve(step: Step, wait_id: str, result: Ref, by: str | None = None, outcome: WaitOutcome = "result") -> None:
    """Give a wait its result, unless it is closed. The work starts again once it has no open wait.

    A result whose outcome is "error" holds only for this attempt. The next one opens the wait again.
    """
    wait = step.record.waits.get(wait_id)
    if wait is None or wait.closed is not None:
        return
    work = step.record.work[wait.work]
    wait.result, wait.by = result, by
    wait.failed_in = work.attempt_id if outcome == "error" else None
    _close(step, work, wait, outcome)
    if not open_waits(step, work):
        step.begin(work)


def resolve_child(step: Step, fact: ChildReported) -> None:
    """An error of an earlier opening is dropped, because the child is retried for the present one."""
    wait = step.record.waits.get(fact.wait)
    if wait and wait.closed is None and (fact.opening == wait.openings or not fact.is_error):
        wait.is_refused = fact.is_refused
        resolve(step, fact.wait, fact.result, outcome="error" if fact.is_error else "result")


def time_out(step: Step, wait: Wait) -> None:
    """Give the wait its default, or fail its work."""
    if KINDS[wait.ask.kind].defer_timeout(step, wait, wait.ask):
        return
    if wait.ask.default is not None:
        resolve(step, wait.ask.id, wait.ask.default, outcome="timeout")
        return
    work = step.record.work[wait.work]
    _close(step, work, wait, "timeout")
    withdraw(step, work)
    problem = KINDS[wait.ask.kind].timeout_problem(wait.ask)
    attempts.fail(step, work, Failure.of("TimeoutError", problem), retryable=False)


def withdraw(step: Step, work: Work) -> None:
    """Close the work's open waits without a result. If the work runs again, it opens them again."""
    for wait in open_waits(step, work):
        _close(step, work, wait, "withdrawn")


def open_waits(step: Step, work: Work) -> list[Wait]:
    return [wait for wait in step.record.waits.many(work.waits) if wait.closed is None]


def _open(step: Step, work: Work, ask: Ask) -> Wait:
    kind, earlier = KINDS[ask.kind], None
    if ask.id not in work.waits:
        work.waits.append(ask.id)
    elif isinstance(ask, ContextAsk) and ask.keeps_first_call:  # and the time of that call
        earlier = step.record.waits[ask.id]
        ask = kind.reopened(step, work, earlier, ask)
    wait = Wait(ask, work.key, work.node, step.scope_of(work).path, step.item_of(work), step.at)
    if earlier:
        wait.opened, wait.openings = earlier.opened, earlier.openings + 1
    wait.due = kind.due(step, wait.ask, wait.opened)
    step.record.waits[ask.id] = wait
    step.run.unattended_waits += not kind.needs_someone
    if wait.due is not None:
        step.commands.append(Wake(wait_timer(ask), wait.due))
    if isinstance(wait.ask, ContextAsk):
        step.require(WAITS)
        _leave_untimed(step, wait)
        until = None if wait.due is None else datetime.fromtimestamp(wait.due, UTC)
        step.emit_for(NodeWaitEvent, work, until=until, **_about(wait.ask))
    return wait


def _about(ask: Ask) -> dict[str, object]:
    assert isinstance(ask, ContextAsk)
    return {"wait": ask.id, "kind": ask.kind, "call": ask.signature.text} | KINDS[ask.kind].event_fields(ask)


def _leave_untimed(step: Step, wait: Wait) -> None:
    path = [*wait.path, wait.node]
    names = (full_name(path[:depth], node) for depth, node in enumerate(path))
    step.run.untimed += [name for name in names if name not in step.run.untimed]


def _close(step: Step, work: Work, wait: Wait, outcome: WaitOutcome) -> None:
    ask, kind = wait.ask, KINDS[wait.ask.kind]
    if wait.due is not None:
        step.commands.append(Wake(wait_timer(ask), None))
    wait.closed, wait.due = step.at, None
    step.run.unattended_waits -= not kind.needs_someone
    if isinstance(ask, ContextAsk):
        step.emit_for(NodeWaitEndEvent, work, wait.opened, outcome=outcome, **_about(ask))
    kind.closed(step, wait, ask)
