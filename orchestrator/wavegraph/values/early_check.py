"""Cuts a type's JSON Schema down to the rules that the type itself is certain to apply.

What is left out, the type judges later. A `pattern` is in another dialect and has lost its flags, `multipleOf` is
computed with a tolerance, and a set takes repeated items.
"""

from __future__ import annotations

from datetime import date, datetime, time, timedelta
from typing import Any
from uuid import UUID

UNCHECKED = "x-unchecked"
"""Marks a part of a schema that only the type can judge, as behind a `before` validator."""

FORMATS: dict[str, type] = {"date": date, "date-time": datetime, "time": time, "duration": timedelta, "uuid": UUID}
"""The formats that are checked, each by pydantic's own parser for the type."""

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "minProperties")


def relaxed(schema: Any) -> Any:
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
            return isinstance(schema["format"], str) and schema["format"] in FORMATS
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
