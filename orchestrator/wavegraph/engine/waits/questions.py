"""Work that has asked waits, holding nothing, and starts again once all its questions are answered."""

from __future__ import annotations

from wavegraph.engine.core import attempts
from wavegraph.engine.core.step import Step
from wavegraph.model.commands import Post, Wake, question_timer
from wavegraph.model.events import NodeInterruptEvent
from wavegraph.model.facts import Answered
from wavegraph.model.rows import Ask, Failure, Question, Work
from wavegraph.model.state import Ref
from wavegraph.values.views import interrupt_of


def ask(step: Step, work: Work, asks: list[Ask]) -> None:
    step.move(work, "asking")
    path, item = step.scope_of(work).path, step.item_of(work)
    for each in asks:
        due = None if each.timeout is None else step.at + each.timeout
        step.record.questions[each.id] = Question(each, work.key, work.node, path, item, asked=step.at, due=due)
        step.run.questions.append(each.id)
        if each.id not in work.questions:
            work.questions.append(each.id)
        step.commands.append(Post(each.id, open=True))
        if due is not None:
            step.commands.append(Wake(question_timer(each.id), due))
        step.emit_for(NodeInterruptEvent, work, interrupt=interrupt_of(step.record, each.id))


def answer(step: Step, fact: Answered) -> None:
    if fact.question in step.run.questions:
        _resolve(step, step.record.questions[fact.question], fact.value, fact.by)


def expire(step: Step, question_id: str) -> None:
    question = step.record.questions[question_id]
    if question.ask.default is not None:
        _resolve(step, question, question.ask.default, by=None)
        return
    work = step.record.work[question.work]
    withdraw(step, work)
    problem = f"nobody answered {question.ask.question!r} within timeout={question.ask.timeout:g}"
    attempts.fail(step, work, Failure.of("TimeoutError", problem), retryable=False)


def withdraw(step: Step, work: Work) -> None:
    """Close the work's open questions unanswered. If it runs again, it will ask them again."""
    for question in open_questions(step, work):
        _close(step, question)


def open_questions(step: Step, work: Work) -> list[Question]:
    return [question for question in step.record.questions.many(work.questions) if question.closed is None]


def _resolve(step: Step, question: Question, value: Ref, by: str | None) -> None:
    question.answer, question.by = value, by
    _close(step, question)
    work = step.record.work[question.work]
    if not open_questions(step, work):
        step.begin(work)


def _close(step: Step, question: Question) -> None:
    if question.due is not None:
        step.commands.append(Wake(question_timer(question.ask.id), None))
    question.closed, question.due = step.at, None
    step.run.questions.remove(question.ask.id)
    step.commands.append(Post(question.ask.id, open=False))
