"""What workers report of the user's Celery tasks: that a node sends one, and how a poll or a revoke went."""

from __future__ import annotations

from dataclasses import asdict

from wavegraph.engine.core.step import Step
from wavegraph.engine.waits import waiting, watches
from wavegraph.model import facts
from wavegraph.model.asks import CeleryTask
from wavegraph.model.celery_tasks import CALL_PREFIX, RemoteError, Result, Watch
from wavegraph.model.formats import WAITS
from wavegraph.model.rows import Work
from wavegraph.model.text import storable
from wavegraph.model.topology import DEFAULT_QUEUE

_LAST_POLLS = 3
"""How often the backend may be out of reach after the timeout, before the task counts as lost."""
_MOST_REVOKES = 2_880
"""A day of tries."""


def concerns(fact: facts.Fact) -> bool:
    """Whether the fact is about a Celery task. Such a fact counts even after its run has ended."""
    if isinstance(fact, facts.Woke):
        return fact.timer.startswith(CALL_PREFIX)
    return isinstance(fact, facts.Report) and (isinstance(fact, facts.Sent) or fact.work.startswith(CALL_PREFIX))


def apply(step: Step, fact: facts.Fact) -> None:
    match fact:
        case facts.Sent():
            _note_sending(step, fact)
        case facts.Woke():
            watch = step.record.watches.get(fact.timer.removeprefix(CALL_PREFIX))
            if watch and watch.due is not None:
                watches.call_now(step, watch)
        case facts.Called() | facts.Lost() | facts.Failed():
            watch = step.record.watches.get(fact.work.removeprefix(CALL_PREFIX))
            if watch and watch.task_id == fact.task_id:
                _end_call(step, watch, fact)


def _note_sending(step: Step, fact: facts.Sent) -> None:
    step.require(WAITS)
    work = step.record.work.get(fact.work)
    if work and _attempt_goes_on(work, fact):
        work.sending[fact.sending.ask.id] = fact.sending
    else:
        # The node was stopped, but its report was stored before it could know, so it has gone on to send the task.
        watches.revoke_if_sent(step, fact.sending, step.spec(work).queue if work else DEFAULT_QUEUE)


def _attempt_goes_on(work: Work, fact: facts.Sent) -> bool:
    """A deploy stops the node's task and keeps its attempt, whose next start must wait for the same Celery task."""
    known = work.sending.get(fact.sending.ask.id)
    is_moving = (work.phase, work.revoked, work.attempt) == ("backoff", fact.task_id, fact.attempt)
    return work.task_id == fact.task_id or is_moving or (known is not None and known.ask == fact.sending.ask)


def _end_call(step: Step, watch: Watch, fact: facts.Called | facts.Lost | facts.Failed) -> None:
    ask, result = watch.call.ask, None
    if isinstance(fact, facts.Lost):
        watch.problem = "its worker was lost"
    elif isinstance(fact, facts.Failed):
        watch.task_id, watch.problem = None, storable(fact.failure.message, 200)
    else:
        watch.task_id, watch.problem, watch.state, result = None, fact.problem, fact.state or watch.state, fact.result
    watch.failures = watch.failures + 1 if watch.problem else 0
    if watch.call.action == "revoke":
        if not watch.problem or watch.failures >= _MOST_REVOKES:
            watches.remove(step, watch)
        elif isinstance(fact, facts.Lost) and watch.failures == 1:
            watches.call_now(step, watch)
        else:
            watches.call_later(step, watch)
    elif result:
        watches.remove(step, watch)
        _resolve(step, ask, result)
    elif step.record.waits[ask.id].due is None and not 0 < watch.failures < _LAST_POLLS:
        why = f"the last poll failed: {watch.problem}" if watch.problem else f"its state was {watch.state}"
        problem = f"gave no result within timeout={ask.timeout:g}; {why}"
        error = RemoteError(problem, ask.name, ask.task_id, "TimeoutError")
        _resolve(step, ask, Result(step.record.put({"error": asdict(error)}), is_error=True))
    else:
        watches.call_later(step, watch)


def _resolve(step: Step, ask: CeleryTask, result: Result) -> None:
    waiting.resolve(step, ask.id, result.value, outcome="error" if result.is_error else "result")
