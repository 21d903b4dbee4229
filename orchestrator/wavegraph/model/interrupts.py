"""A question for a person, as callers see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from wavegraph.model.record import Record
from wavegraph.model.schemas import Schema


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
