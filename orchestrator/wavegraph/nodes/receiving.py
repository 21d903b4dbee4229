"""What `ctx.receive` does inside its node: it checks its arguments, and judges the signal that it is given."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from wavegraph.exceptions import InvalidInput
from wavegraph.model.asks import Receive, Signature
from wavegraph.model.codec import digest
from wavegraph.model.signals import Signal
from wavegraph.model.text import first_problem, is_unicode, storable
from wavegraph.nodes.waiting import wait_for
from wavegraph.values import schemas
from wavegraph.values.encoding import dumps
from wavegraph.values.signals import key_of
from wavegraph.values.submission import check_id

if TYPE_CHECKING:
    from wavegraph.nodes.context import Execution

_MOST_NAMES = 10
_LONGEST_TIMEOUT = timedelta(days=36_500).total_seconds()
_LONGEST_TEXT = 500
_TRIPPED = (TypeError, AttributeError, LookupError, ArithmeticError)
"""What a validator raises for a value of a shape that it did not expect. Any other error, such as a database's, fails
the attempt, so that the next attempt is given the same signal."""


def receive(
    execution: Execution,
    next_id: Callable[[str], str],
    names: Sequence[str],
    match: object,
    schema: Any,
    timeout: float | timedelta | None,
) -> Signal | None:
    """`next_id` gives the id of the visit's next receive of a name."""
    names, key, seconds = _names(names), None if match is None else key_of(match), _seconds(timeout)
    # The call takes a number under each of its names, so a replay finds its wait even if a deploy has added a name.
    ids = [next_id(name) for name in names]
    wait_id = next((each for each in ids if each in execution.task.signatures), ids[0])
    ask = _ask(wait_id, names, key, schema, seconds)
    given = json.loads(execution.inputs.answers.get(wait_id, "null"))
    if given and given["name"] not in names:  # This is not the call that received it, which `wait_for` reports.
        ask = replace(ask, signature=Signature(ask.signature.text, digest="other names"))
    if (signal := json.loads(wait_for(execution, ask))) is None:
        return None
    try:
        return Signal(signal["name"], _validated(signal["value"], ask, schema), signal["id"])
    except InvalidInput as error:
        refusal = storable(str(error), _LONGEST_TEXT)
    del execution.inputs.answers[wait_id]
    wait_for(execution, replace(ask, refusal=refusal))
    raise AssertionError("a wait with no result stops the node")


def _validated(value: object, ask: Receive, schema: Any) -> Any:
    if ask.typed:
        try:
            return TypeAdapter(schema).validate_json(dumps(value), by_name=True)
        except ValidationError as error:
            raise InvalidInput(f"the signal does not fit its schema: {first_problem(error)}") from None
        except _TRIPPED as error:
            raise InvalidInput(f"the signal made a validator of its schema raise {type(error).__name__}") from None
    if ask.schema:
        schemas.check(value, ask.schema, "the signal", of_type=False)
    return value


def _ask(wait_id: str, names: list[str], key: str | None, schema: Any, timeout: float | None) -> Receive:
    typed = schema is not None and not isinstance(schema, dict)
    json_schema = None if schema is None else schemas.schema_given(schema)
    if not is_unicode(json.dumps(json_schema, ensure_ascii=False)):
        raise InvalidInput("the schema holds text that is not valid Unicode")
    arguments = [*map(repr, names), *([] if key is None else [f"match={key!r}"])]
    return Receive(
        kind="receive",
        id=wait_id,
        signature=Signature(storable(f"ctx.receive({', '.join(arguments)})", _LONGEST_TEXT), digest(dumps(key))),
        timeout=timeout,
        default="null",
        names=names,
        match=key,
        schema=json_schema,
        typed=typed,
        aliased=typed and schemas.has_aliases(schema),
    )


def _names(names: Sequence[str]) -> list[str]:
    if not 1 <= len(names) <= _MOST_NAMES:
        raise InvalidInput(f"ctx.receive takes 1 to {_MOST_NAMES} names of signals, not {len(names):,}")
    return list(dict.fromkeys(check_id(name, "a signal's name") for name in names))


def _seconds(timeout: object) -> float | None:
    """A negative timeout, such as the time left to a moment that has passed, counts as 0."""
    if timeout is None:
        return None
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or math.isnan(seconds):
        raise InvalidInput(f"timeout must be a number of seconds or a timedelta, not {timeout!r}")
    if seconds > _LONGEST_TIMEOUT:
        raise InvalidInput("timeout is at most 100 years. To wait for ever, leave it out.")
    return max(float(seconds), 0.0)
