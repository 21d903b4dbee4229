"""Writes a type's JSON Schema, and marks the parts in which the type accepts more than the schema says."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from wavegraph.values.early_check import UNCHECKED, relaxed


class MarkingGenerator(GenerateJsonSchema):
    """Adds the `UNCHECKED` marks. A type that needs none gets exactly pydantic's schema."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        published = super().generate_inner(schema)
        if not (_converts(schema) or _is_described_by_hand(schema)):
            return published
        if "ref" in schema and "$ref" in published:  # a named type, whose definition holds for all its uses
            self.resolve_ref_schema(published)[UNCHECKED] = True
            return published
        return {**published, UNCHECKED: True}


def _converts(schema: Mapping[str, Any]) -> bool:
    """Whether a value that the schema refuses may be turned into one that the type accepts."""
    match schema["type"]:
        case "function-before" | "function-wrap" | "function-plain":
            return _is_users(schema["function"]["function"])
        case "enum":
            return any("_missing_" in vars(kind) for kind in schema["cls"].__mro__ if kind is not Enum)
        case "default":
            return schema.get("on_error") in ("omit", "default")
    settings = {**schema.get("config", {}), **schema}
    return bool(settings.get("coerce_numbers_to_str") or settings.get("custom_init"))


def _is_described_by_hand(schema: Mapping[str, Any]) -> bool:
    """Whether its author published rules that validation does not apply, or hid a choice or a field."""
    metadata = schema.get("metadata", {})
    extra = metadata.get("pydantic_js_extra") or {}
    if "cls" in schema:
        extra = getattr(schema["cls"], "model_config", {}).get("json_schema_extra") or extra
    if callable(extra) or relaxed(extra):
        return True
    if schema["type"] == "function-after" and relaxed(metadata.get("pydantic_js_updates", {})):
        return _is_users(schema["schema"].get("function", {}).get("function"))  # a bound on a validator's result
    if schema["type"] == "union":
        return any(_is_annotated(each, "SkipJsonSchema") for each in schema["choices"] if isinstance(each, dict))
    if schema["type"] == "model" and schema.get("config", {}).get("extra_fields_behavior") == "forbid":
        fields = schema["cls"].model_fields.values()
        return any(type(rule).__name__ == "SkipJsonSchema" for field in fields for rule in field.metadata)
    return _is_annotated(schema, "WithJsonSchema") or _is_annotated(schema, "SkipValidation")


def _is_annotated(schema: Mapping[str, Any], name: str) -> bool:
    hooks = schema.get("metadata", {}).get("pydantic_js_annotation_functions", ())
    return any(getattr(hook, "__qualname__", "").startswith(name) for hook in hooks)


def _is_users(function: object) -> bool:
    """Whether the user wrote this validator. pydantic's own, as for URLs, accept only what their schemas say."""
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return function is not None and module.partition(".")[0] != "pydantic"
