"""Asking a person from inside a node."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wavegraph.exceptions import DoNotRetry, InterruptException, InvalidInput
from wavegraph.model.asks import Question
from wavegraph.model.codec import digest
from wavegraph.model.interrupts import Interrupt, follow_up_id, refusal_note
from wavegraph.model.text import first_problem, is_unicode, storable
from wavegraph.nodes.context import current_position
from wavegraph.values import schemas
from wavegraph.values.answers import encode_answer
from wavegraph.values.encoding import encode
from wavegraph.values.submission import is_duration

_LONGEST_QUESTION = 100_000
_MOST_REFUSALS = 10


def request_human_input(
    question: str, *, schema: Any = None, timeout: float | None = None, default: Any = ..., metadata: Any = None
) -> Any:
    """Pause this node until a person answers; it then starts again, and this call returns the answer.

    `schema` is a type, such as `bool` or a pydantic model, or a JSON Schema. After `timeout` seconds the answer is
    `default`; without one, the node fails.
    """
    inquiry = Inquiry(question, schema=schema, timeout=timeout, default=default, metadata=metadata)
    while True:
        try:
            return _as_type(inquiry.answer(), schema)
        except ValidationError as error:
            inquiry.refuse(first_problem(error))


class Inquiry:
    """A question, and the follow-ups that ask it again when the node refuses an answer.

    An answer is accepted by a process that has only the JSON Schema, which leaves out a type's own validators.
    """

    def __init__(
        self, question: str, *, schema: Any, timeout: float | None = None, default: Any = ..., metadata: Any = None
    ) -> None:
        position = current_position("request_human_input")
        if not isinstance(question, str):
            raise InvalidInput(f"a question must be a string, not {type(question).__name__}")
        self._execution = position.execution
        self._id = digest(position.execution.task.identity, position.step, next(position.asked))[:16]
        self._question, self._schema, self._metadata = question, schema, metadata
        self._timeout, self._default = timeout, default
        self._refusals: list[str] = []

    def answer(self) -> str:
        """Return the JSON of the first answer that has not been refused, or stop the node until there is one."""
        if (answer := self._execution.inputs.answers.get(self._id)) is not None:
            return answer
        ask = _ask(self._id, self._question, self._schema, self._timeout, self._default, self._metadata)
        if self._refusals:
            refusal = storable(self._refusals[-1], _LONGEST_QUESTION)
            ask = replace(ask, question=ask.question + refusal_note(refusal), refusal=refusal)
        self._execution.asks[ask.id] = ask
        task = self._execution.task
        asked = Interrupt(ask.id, task.run_id, task.node, ask.question, ask.schema, self._metadata, tuple(task.path))
        raise InterruptException(replace(asked, item=task.item, refusal=ask.refusal))

    def refuse(self, problem: str) -> None:
        self._id = follow_up_id(self._id)
        self._refusals.append(problem)
        if len(self._refusals) == _MOST_REFUSALS:
            message = f"{_MOST_REFUSALS} answers to {self._question!r} did not fit its schema. The last: {problem}"
            raise DoNotRetry(message) from None


def _as_type(answer: str, schema: Any) -> Any:
    """`None` may be the default whatever the schema."""
    is_type = schema is not None and not isinstance(schema, dict) and answer != "null"
    return TypeAdapter(schema).validate_json(answer, by_name=True) if is_type else json.loads(answer)


def _ask(question_id: str, question: str, schema: Any, timeout: float | None, default: Any, metadata: Any) -> Question:
    if timeout is not None and not is_duration(timeout):
        raise InvalidInput(f"timeout must be a positive number of seconds, not {timeout!r}")
    typed = schema is not None and not isinstance(schema, dict)
    ask = Question(
        id=question_id,
        question=storable(question, _LONGEST_QUESTION),
        schema=None if schema is None else schemas.schema_given(schema),
        metadata=encode(metadata, "metadata"),
        timeout=timeout,
        default="null" if default is None else None,
        typed=typed,
        aliased=typed and schemas.has_aliases(schema),
    )
    # Unlike the state's values, these two stand in rows and events as they are, which must be UTF-8.
    if not is_unicode(json.dumps([json.loads(ask.metadata), ask.schema], ensure_ascii=False)):
        raise InvalidInput("the question's metadata or schema holds text that is not valid Unicode")
    if default is not ... and default is not None:
        text = encode_answer(ask, default, "default")
        ask = replace(ask, default=text)
        try:
            _as_type(text, schema)
        except ValidationError as error:
            raise InvalidInput(f"the default does not fit its schema: {first_problem(error)}") from None
    return ask
