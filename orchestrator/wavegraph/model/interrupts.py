"""A question for a person, as callers see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from wavegraph.model.codec import digest
from wavegraph.model.state import Schema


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
    refusal: str | None = None
    """Why the validators of its type refused the last answer."""


def follow_up_id(question_id: str) -> str:
    """The id under which a node asks again, after its type's own validators have refused an answer."""
    return digest(question_id)[:16]


def refusal_note(problem: str) -> str:
    """What a follow-up adds to the text of the question."""
    return f" (The last answer was refused: {problem})"
