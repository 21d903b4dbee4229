"""The answer to a tool's approval: its JSON Schema, which is also the form that offers it, and what it decides."""

from __future__ import annotations

from typing import Any, TypeAlias

from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import Schema
from wavegraph.values.schemas import schema_of

Decision: TypeAlias = bool | dict[str, Any]
"""`True`, `False`, `{"refusal": why}`, or `{"args": those that were changed}`. Format 1 has all but the last."""

_MARK = "the approval of a tool's call"


def approval_schema(parameters: Schema, proposed: dict[str, Any]) -> Schema:
    """`parameters` is the tool's schema. If jsonschema cannot apply it, only the tool's own validators judge."""
    try:
        return schema_of(_answer(parameters, proposed))
    except InvalidInput:
        return _answer({}, proposed)


def is_approval(schema: Schema | None) -> bool:
    return schema is not None and schema.get("$comment") == _MARK


def decision_of(answer: bool | dict[str, Any], schema: Schema) -> Decision:
    """The shortest answer that means the same. A form sends every field, also those that nobody has changed."""
    if isinstance(answer, bool):
        return answer
    if "refusal" in answer:
        return {"refusal": answer["refusal"]}
    if not answer.get("approve", True):
        return False
    args = schema["properties"].get("args", {})
    rules = args.get("properties", {}).items()
    offered = {name: rule["default"] for name, rule in rules if isinstance(rule, dict) and "default" in rule}
    offered |= args.get("default", {})
    changed = {name: value for name, value in answer.get("args", {}).items() if offered.get(name, ...) != value}
    return {"args": changed} if changed else True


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
        "$comment": _MARK,
        "description": "Allow the call, with any corrections, or refuse it.",
        "type": ["boolean", "object"],
        "properties": fields,
        "minProperties": 1,
        "additionalProperties": False,
        **definitions,
    }
