"""A question for a person, as callers see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from wavegraph.model.codec import digest
from wavegraph.model.record import Record
from wavegraph.model.schemas import Schema

_REFUSED = " (The last answer was refused: "


@dataclass(frozen=True)
class Interrupt:
    id: str
    run_id: str
    node: str
    question: str
    schema: Schema | None = None
    metadata: Any = None
    scope: tuple[str, ...] = ()
    item: int | None = None
    expires: datetime | None = None


def interrupt_of(record: Record, question_id: str) -> Interrupt:
    question = record.questions[question_id]
    return Interrupt(
        id=question_id,
        run_id=record.run.id,
        node=question.node,
        question=question.ask.question,
        schema=question.ask.schema,
        metadata=record.value(question.ask.metadata),
        scope=tuple(question.path),
        item=question.item,
        expires=None if question.due is None else datetime.fromtimestamp(question.due, UTC),
    )


def follow_up_id(question_id: str) -> str:
    """The id under which a node asks again, after its type's own validators have refused an answer."""
    return digest(question_id)[:16]


def refusal_note(problem: str) -> str:
    """What a follow-up adds to the text of the question."""
    return f"{_REFUSED}{problem})"


def split_refusal(text: str) -> tuple[str, str | None]:
    """The question as the node worded it, and the problem in its `refusal_note` if it has one."""
    question, found, problem = text.partition(_REFUSED)
    return (question, problem[:-1]) if found and problem.endswith(")") else (text, None)
