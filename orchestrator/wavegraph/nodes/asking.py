"""Asking a person from inside a node."""

from __future__ import annotations

import json
from typing import Any

from pydantic import TypeAdapter

from wavegraph.exceptions import InterruptException, InvalidInput, WavegraphError
from wavegraph.model import schemas
from wavegraph.model.codec import digest
from wavegraph.model.interrupts import Interrupt
from wavegraph.model.rows import Ask
from wavegraph.model.submission import is_duration
from wavegraph.model.text import storable
from wavegraph.model.values import encode
from wavegraph.nodes.context import PLACE

_LONGEST_QUESTION = 100_000


def request_human_input(
    question: str, *, schema: Any = None, timeout: float | None = None, default: Any = ..., metadata: Any = None
) -> Any:
    """Pause this node until a person answers; it then starts again, and this call returns the answer.

    `schema` is a type, such as `bool` or a pydantic model, or a JSON Schema. After `timeout` seconds the answer is
    `default`; without one, the node fails.
    """
    place = PLACE.get(None)
    if place is None:
        raise WavegraphError(
            "request_human_input works only inside a node. A thread that the node starts needs the node's context: "
            "see contextvars.copy_context."
        )
    session, order = place.session, place.session.order
    question_id = digest(order.identity, place.step, next(place.asked))[:16]
    if (answer := session.inputs.answers.get(question_id)) is not None:
        is_type = schema is not None and not isinstance(schema, dict) and answer != "null"
        return TypeAdapter(schema).validate_json(answer, by_name=True) if is_type else json.loads(answer)

    if not isinstance(question, str):
        raise InvalidInput(f"a question must be a string, not {type(question).__name__}")
    if timeout is not None and not is_duration(timeout):
        raise InvalidInput(f"timeout must be a positive number of seconds, not {timeout!r}")
    ask = Ask(
        id=question_id,
        question=storable(question, _LONGEST_QUESTION),
        schema=None if schema is None else schemas.schema_of(schema),
        metadata=encode(metadata, "metadata"),
        timeout=timeout,
        default=None if default is ... else encode(default, "default"),
    )
    try:  # unlike the state's values, these two stand in rows and events as they are, which must be UTF-8
        json.dumps([json.loads(ask.metadata), ask.schema], ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidInput("the question's metadata or schema holds text that is not valid Unicode") from None
    if ask.schema and ask.default not in (None, "null"):
        schemas.check(json.loads(ask.default or ""), ask.schema, "the default")
    session.asks[ask.id] = ask
    raise InterruptException(
        Interrupt(ask.id, order.run_id, order.node, question, ask.schema, metadata, tuple(order.path), order.item)
    )
