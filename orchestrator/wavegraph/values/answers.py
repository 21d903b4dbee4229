"""Checks an answer before it is recorded, in the same way for both drivers."""

from __future__ import annotations

import json

from wavegraph.exceptions import InterruptAlreadyResolved, UnknownInterrupt
from wavegraph.model.asks import Question
from wavegraph.model.facts import Answered
from wavegraph.model.formats import CORRECTIONS
from wavegraph.model.requests import Requester
from wavegraph.model.text import did_you_mean
from wavegraph.values import schemas
from wavegraph.values.approvals import decision_of, is_approval
from wavegraph.values.encoding import encode
from wavegraph.values.record import Record
from wavegraph.values.schema_encoder import SchemaEncoder
from wavegraph.values.submission import check_id


def answer_to(record: Record, question_id: str, value: object, requester: Requester | None = None) -> Answered:
    """Check an answer and return the fact that reports it. A large value is added to `record`."""
    question = record.question(check_id(question_id, "a question's id"))
    if question is None:
        hint = did_you_mean(question_id, record.run.questions)
        raise UnknownInterrupt(f"run {record.run.id!r} has asked no question {question_id!r}.{hint}")
    if record.waits[question_id].closed is not None:
        raise already_resolved(question_id)
    text, feature = encode_answer(question, value, "answer"), None
    if question.schema and is_approval(question.schema):
        decision = decision_of(json.loads(text), question.schema)
        text = encode(decision, "answer")
        feature = CORRECTIONS if isinstance(decision, dict) and "args" in decision else None
    by = requester.by if requester else None
    return Answered(question=question_id, value=record.put_text(text), by=by, requester=requester, feature=feature)


def encode_answer(ask: Question, value: object, name: str) -> str:
    """The JSON of an answer, or of a default, once it has passed the question's schema."""
    if not ask.schema:
        return encode(value, name)
    text = SchemaEncoder(ask.schema).encode(value, name) if ask.typed else encode(value, name)
    schemas.check(json.loads(text), ask.schema, f"the {name}", of_type=ask.typed, lax=True, aliased=ask.aliased)
    return text


def already_resolved(question_id: str) -> InterruptAlreadyResolved:
    return InterruptAlreadyResolved(f"question {question_id!r} is no longer open: it was answered, or it expired")
