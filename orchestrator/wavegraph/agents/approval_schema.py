"""The JSON Schema of the answer to an approval. It checks corrected arguments, and is the form that offers them."""

from __future__ import annotations

from typing import Any

from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import Schema
from wavegraph.values.schemas import schema_of


def approval_schema(parameters: Schema, proposed: dict[str, Any]) -> Schema:
    """`parameters` is the tool's schema. If jsonschema cannot apply it, only the tool's own validators judge."""
    try:
        return schema_of(_answer(parameters, proposed))
    except InvalidInput:
        return _answer({}, proposed)


def _answer(parameters: Schema, proposed: dict[str, Any]) -> Schema:
    # An argument that is left out stays as it was proposed, so none is required.
    args = {keyword: rule for keyword, rule in parameters.items() if keyword not in ("$schema", "$id", "required")}
    definitions: Schema = {name: args.pop(name) for name in ("$defs", "definitions") if name in args}
    args |= {"type": "object", "title": "Arguments", "default": proposed}
    if properties := args.get("properties"):
        args["properties"] = {
            name: rule | {"default": proposed[name]} if name in proposed and isinstance(rule, dict) else rule
            for name, rule in properties.items()
        }
    fields = {
        "approve": {"type": "boolean", "title": "Allow the call", "default": True},
        "args": args,
        "refusal": {
            "type": "string",
            "title": "Refusal",
            "description": "Any text here refuses the call, and says why",
        },
    }
    if not properties and args.get("additionalProperties") is False:
        del fields["args"]
    return {
        "description": "Allow the call, with any corrections, or refuse it.",
        "type": ["boolean", "object"],
        "properties": fields,
        "minProperties": 1,
        "additionalProperties": False,
        **definitions,
    }
