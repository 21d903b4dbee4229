"""JSON Schema, the form in which a type reaches processes that hold no user code.

`jsonschema` is imported only where it is used, because it is slow to import and most runs have no schema.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError, TypeAdapter

from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import Schema
from wavegraph.model.text import key_path, storable
from wavegraph.values.early_check import early_keywords, relaxed
from wavegraph.values.encoding import encode
from wavegraph.values.round_trip import dicts_in
from wavegraph.values.schema_generator import MarkingGenerator

if TYPE_CHECKING:
    from jsonschema import FormatChecker, ValidationError


# jsonschema checks these by itself. It checks others only if some further library happens to be installed.
_BUILT_IN_FORMATS = ("date", "email", "idn-email", "ipv4", "ipv6", "regex", "uuid")
_META_SCHEMAS = ("https://json-schema.org/", "http://json-schema.org/")


def schema_of(shape: Any) -> Schema:
    """The JSON Schema of a type that pydantic understands. A dict is a JSON Schema already, and is only checked."""
    schema: Schema
    if isinstance(shape, dict):
        from jsonschema import Draft202012Validator, SchemaError

        schema = json.loads(encode(shape, "schema"))
        try:
            Draft202012Validator.check_schema(schema, format_checker=_built_in_formats())
        except SchemaError as error:
            raise InvalidInput(f"the schema is no JSON Schema: {storable(error.message, 300)}") from None
    else:
        try:
            schema = TypeAdapter(shape).json_schema(by_alias=False, schema_generator=MarkingGenerator)
        except KeyError as error:  # how pydantic reports a `$ref` that it cannot follow
            raise _dangling(error.args[0]) from None
    _check_refs(schema)
    return schema


def schema_given(schema: Any) -> Schema:
    """`schema_of` for the `schema=` of a question or a receive."""
    with suppress(PydanticUserError):
        if not isinstance(schema, str):  # which pydantic would evaluate
            return schema_of(schema)
    raise InvalidInput(
        f"schema must be a JSON Schema or a type that pydantic can describe, not {schema!r}. "
        'For a choice, write Literal["a", "b"].'
    )


def has_aliases(shape: Any) -> bool:
    """Whether a type has a field with an alias, at any depth."""
    return any("validation_alias" in part for part in dicts_in(TypeAdapter(shape).core_schema))


def _check_refs(schema: Schema) -> None:
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    root = DRAFT202012.create_resource(schema)
    pending = [(root, Registry().resolver_with_root(root))]
    while pending:
        part, resolver = pending.pop()
        for keyword in ("$ref", "$dynamicRef") if isinstance(part.contents, dict) else ():
            if (ref := part.contents.get(keyword)) and not ref.startswith(_META_SCHEMAS):
                try:
                    resolver.lookup(ref)
                except (Unresolvable, ValueError, TypeError):
                    raise _dangling(ref) from None
        pending += [(each, resolver.in_subresource(each)) for each in part.subresources()]


def _dangling(ref: object) -> InvalidInput:
    return InvalidInput(f"the schema has the $ref {ref!r}, which leads to no part of it")


def check(value: object, schema: Schema, what: str, *, of_type: bool, lax: bool = False, aliased: bool = False) -> None:
    """Raise `InvalidInput` if `value` does not fit.

    A schema that was written by hand is applied whole. With `of_type` the schema was made from a type, and the value
    gets the early check. `early_keywords` explains `lax` and `aliased`.
    """
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    validator = _validator(of_type=of_type, lax=lax, aliased=aliased)(relaxed(schema) if of_type else schema)
    try:
        problem = best_match(validator.iter_errors(value))
    except Unresolvable as error:  # an earlier release stored such schemas
        raise _dangling(error.ref) from None
    except RecursionError:
        raise InvalidInput(f"{what} cannot be checked: a $ref of its schema leads back to itself") from None
    if problem:
        place = key_path("", problem.absolute_path)
        reason = storable(problem.message, 300)
        misfit = InvalidInput(f"{what} does not fit its schema: {place and f'{place}: '}{reason}")
        required: Any = problem.validator_value if problem.validator == "required" else ()
        missing = [key for key in required if isinstance(problem.instance, dict) and key not in problem.instance]
        # Not a subclass with a field, whose name would show in a node's error and in tracebacks.
        vars(misfit)["_steps"] = (*problem.absolute_path, *missing[:1])
        raise misfit


def steps_of(error: InvalidInput) -> tuple[str | int, ...]:
    """The path of the part that `check` found wrong or missing. Empty for any other refusal."""
    return getattr(error, "_steps", ())


@cache
def _validator(*, of_type: bool, lax: bool, aliased: bool) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    keywords = early_keywords(lax=lax, aliased=aliased) if of_type else {"multipleOf": _multiple_in_decimal}
    kind = validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]
    # The empty registry keeps a `$ref` from being fetched over the network.
    return partial(kind, registry=Registry(), format_checker=_built_in_formats())


def _built_in_formats() -> FormatChecker:
    from jsonschema import FormatChecker

    return FormatChecker(_BUILT_IN_FORMATS)


def _multiple_in_decimal(_: object, step: float, value: object, __: object) -> Iterator[ValidationError]:
    """Check `multipleOf` on the numbers as they are written, because in binary 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError

    if type(value) in (int, float) and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")
