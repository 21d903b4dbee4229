"""JSON Schema, the form in which a type reaches processes that hold no user code."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from wavegraph.exceptions import InvalidInput
from wavegraph.model.text import key_path, storable
from wavegraph.model.values import encode

Schema: TypeAlias = dict[str, Any]


def schema_of(shape: Any) -> Schema:
    """`shape` is a type that pydantic understands, or a JSON Schema already."""
    if not isinstance(shape, dict):
        return TypeAdapter(shape).json_schema(by_alias=False)
    from jsonschema import Draft202012Validator, SchemaError

    schema: Schema = json.loads(encode(shape, "schema"))
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise InvalidInput(f"the schema is no JSON Schema: {storable(error.message, 300)}") from None
    return schema


def check(value: object, schema: Schema, what: str) -> None:
    # Slow to import, and most runs have no schema.
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # The empty registry keeps a `$ref` from being fetched over the network.
    validator = Draft202012Validator(schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)
    if problem := best_match(validator.iter_errors(value)):
        place = key_path("", problem.absolute_path)
        reason = storable(problem.message, 300)
        misfit = InvalidInput(f"{what} does not fit its schema: {place and f'{place}: '}{reason}")
        required: Any = problem.validator_value if problem.validator == "required" else ()
        missing = [key for key in required if isinstance(problem.instance, dict) and key not in problem.instance]
        # Not a subclass with a field, whose name would show in a node's error and in tracebacks.
        vars(misfit)["_steps"] = (*problem.absolute_path, *missing[:1])
        raise misfit


def steps_of(error: InvalidInput) -> tuple[str | int, ...]:
    """The way to the part that `check` found wrong or missing. Empty for any other refusal."""
    return getattr(error, "_steps", ())
