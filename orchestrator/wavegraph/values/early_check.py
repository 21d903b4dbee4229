"""The early check: it refuses a value by a type's JSON Schema, but only where the type is certain to refuse it too.

The type judges the rest later, in a process that has the user's code. The check skips `pattern`, which is in another
dialect and has lost its flags, `multipleOf`, which pydantic computes with a tolerance, and `uniqueItems`, because a set
takes repeated items.

Importing this module does not import `jsonschema`, which is slow to import.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any
from uuid import UUID

from wavegraph.model.state import Schema
from wavegraph.values.round_trip import adapter_of

UNCHECKED = "x-unchecked"
"""Marks a part of a schema that only the type can judge, such as a field with a `before` validator."""

_FORMATS: dict[str, type] = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
_SCALARS: dict[str, type] = {"integer": int, "number": float, "boolean": bool}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "minProperties")


def relaxed(schema: Any) -> Any:
    """The schema without the rules that its type may not apply."""
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for keyword, rule in schema.items():
        if keyword == "$defs" or (UNCHECKED not in schema and _is_certain(keyword, schema)):
            kept["anyOf" if keyword == "oneOf" else keyword] = _relax_inside(keyword, rule)
    if "prefixItems" in kept and kept.get("type") == "array":  # a named tuple takes an object too
        kept["type"] = ["array", "object"]
    return kept


def _is_certain(keyword: str, schema: dict[str, Any]) -> bool:
    match keyword:
        case "$ref" | "type" | "enum" | "const" | "required" | "properties" | "items" | "prefixItems":
            return True
        case "anyOf" | "oneOf" | "allOf":
            return True
        case "format":
            return isinstance(schema["format"], str) and schema["format"] in _FORMATS
        case "minLength" | "maxLength":
            return "format" not in schema  # bytes, a URL and the like are measured once they are parsed
        case "maxItems":
            return "uniqueItems" not in schema
        case "additionalProperties":
            return "patternProperties" not in schema
    return keyword in _BOUNDS


def _relax_inside(keyword: str, rule: Any) -> Any:
    match keyword:
        case "$defs" | "properties":
            return {name: relaxed(each) for name, each in rule.items()}
        case "anyOf" | "oneOf" | "allOf" | "prefixItems":
            return [relaxed(each) for each in rule]
        case "items" | "additionalProperties":
            return relaxed(rule)
    return rule


def early_keywords(*, lax: bool, aliased: bool) -> dict[str, Any]:
    """The functions that replace jsonschema's own for some keywords of a relaxed schema.

    `lax` says that the type validates in pydantic's lax mode, and `aliased` that it also reads fields by their aliases.
    """
    from jsonschema import Draft202012Validator

    rules = {"maxLength": _stripped}
    if lax:
        rules |= dict.fromkeys(("type", "enum", "const"), _coerced)
    if aliased:
        rules |= dict.fromkeys(("required", "additionalProperties"), _unless_aliases)
    standard: Any = Draft202012Validator.VALIDATORS
    return {"format": _format} | {keyword: partial(rule, standard[keyword]) for keyword, rule in rules.items()}


def _format(_: object, name: str, value: object, __: Schema) -> Iterator[Exception]:
    """Check a format with pydantic's own parser for it."""
    from jsonschema import ValidationError

    try:
        if isinstance(value, str):
            adapter_of(_FORMATS[name]).validate_python(value)
    except ValueError:
        yield ValidationError(f"{value!r} is not a {name!r}")


def _stripped(standard: Any, validator: object, rule: object, value: object, schema: Schema) -> Any:
    """Measure a string without its outer spaces, because the schema does not say whether the type strips them."""
    return standard(validator, rule, value.strip() if isinstance(value, str) else value, schema)


def _coerced(standard: Any, validator: object, rule: object, value: object, schema: Schema) -> Any:
    """Check the value that lax mode makes of this one, such as 3 of "3", or a date of a timestamp."""
    if kind := _FORMATS.get(schema.get("format", "")) or _SCALARS.get(str(schema.get("type"))):
        with suppress(ValueError):
            value = adapter_of(kind).dump_python(adapter_of(kind).validate_json(json.dumps(value)), mode="json")
    return standard(validator, rule, value, schema)


def _unless_aliases(standard: Any, validator: object, rule: object, value: object, schema: Schema) -> Any:
    """Skip a rule on an object's keys if the object has an unknown key. It may be an alias, which the schema omits."""
    may_use_aliases = isinstance(value, dict) and value.keys() - schema.get("properties", value).keys()
    return () if may_use_aliases else standard(validator, rule, value, schema)
