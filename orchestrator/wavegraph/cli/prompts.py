"""Turns what a person types into the value that a question's schema asks for. The schema itself is checked later."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from typing import Any

import typer

from wavegraph.cli.options import as_typed, parse_json
from wavegraph.cli.output import say
from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import Schema
from wavegraph.model.text import printable

_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_HINTS = {"boolean": "y/n", "string": "text", "integer": "whole number", "number": "number", "array": "JSON list"}


def interpret(text: str, schema: Schema | None, root: Schema | None = None) -> Any:
    """Parse a typed answer. Text needs no quotes if the schema wants a string or sets no type."""
    text, shape = as_typed(text), _shape(schema, root or schema)
    kind, word = shape.get("type"), text.strip()
    if "boolean" in (kind if isinstance(kind, list) else [kind]) and word.casefold() in _YES_OR_NO:
        return _YES_OR_NO[word.casefold()]
    if word in shape.get("enum", ()):
        return word
    if kind == "string":
        with suppress(ValueError, RecursionError):
            if isinstance(quoted := json.loads(word), str):
                return quoted
        return text
    try:
        return parse_json(word, "the answer")
    except InvalidInput:
        if word.startswith(("{", "[", '"')):  # it was meant as JSON
            raise
        return text


def prompt(schema: Schema | None) -> Any:
    """Prompt for an answer, field by field if it is an object. An empty line skips an optional field."""
    shape = _shape(schema, schema)
    if not shape.get("properties"):
        return _ask("answer", schema, schema, is_required=True)[0]
    required = shape.get("required", ())
    return {
        name: value
        for name, field in shape["properties"].items()
        for value in _ask(name, field, schema, is_required=name in required)
    }


def _ask(name: str, schema: Schema | None, root: Schema | None, *, is_required: bool) -> list[Any]:
    shape = _shape(schema, root)
    hint = "/".join(map(str, shape.get("enum", ()))) or _HINTS.get(str(shape.get("type")), "text or JSON")
    if not is_required:
        hint += ", optional" if shape.get("default") is None else f", default {json.dumps(shape['default'])}"
    if "description" in shape:
        say(f"  {shape['description']}")
    while True:
        print(printable(f"  {name} [{hint}]: "), end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            raise typer.Abort
        if not line.strip() and not is_required:
            return []
        if line.strip():
            try:
                return [interpret(line.rstrip("\r\n"), schema, root)]
            except InvalidInput as error:
                say(f"  {error}")


def _shape(schema: object, root: Schema | None) -> Schema:
    """The schema as pydantic writes it, with a reference followed and `| None` set aside."""
    if not isinstance(schema, dict):
        return {}
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    shape = options[0] | schema if len(options) == 1 and isinstance(options[0], dict) else schema
    target = (root or {}).get("$defs", {}).get(shape.get("$ref", "").removeprefix("#/$defs/"))
    return target | shape if isinstance(target, dict) else shape
