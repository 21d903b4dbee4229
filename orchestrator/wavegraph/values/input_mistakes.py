"""Finds two mistakes in an input that its model would accept: a key that is an alias, and a secret in plain text."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any, TypeAlias

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel
from pydantic.fields import FieldInfo

from wavegraph.model.state import Schema

Steps: TypeAlias = tuple[str | int, ...]


def ignored_aliases(given: Any, built: Any, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    """The path and the field's name of each alias in the JSON `given`, where the instance `built` has the default."""
    if isinstance(built, RootModel):
        yield from ignored_aliases(given, built.root, steps)
    elif isinstance(given, dict) and isinstance(built, BaseModel):
        fields = type(built).model_fields
        for name, field in fields.items():
            if name in given:
                yield from ignored_aliases(given[name], vars(built).get(name), (*steps, name))
            elif name not in built.model_fields_set:
                yield from (((*steps, key), name) for key in _aliases(field) if key in given and key not in fields)
    elif isinstance(given, dict) and isinstance(built, dict) and len(given) == len(built):
        for (key, each), each_built in zip(given.items(), built.values(), strict=True):
            yield from ignored_aliases(each, each_built, (*steps, key))
    elif isinstance(given, list) and isinstance(built, list | tuple | deque) and len(given) == len(built):
        for index, (each, each_built) in enumerate(zip(given, built, strict=True)):
            yield from ignored_aliases(each, each_built, (*steps, index))


def _aliases(field: FieldInfo) -> list[str | int]:
    alias = field.validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias] if alias else []
    return [each.path[0] if isinstance(each, AliasPath) else each for each in choices]


def plain_secrets(given: Any, schema: Any, root: Schema, steps: Steps = ()) -> Iterator[Steps]:
    """The path of each text in the JSON `given` that `schema`, a part of `root`, declares a secret."""
    if not (given and isinstance(schema, dict)):
        return
    if isinstance(given, str) and schema.get("format") == "password" and schema.get("writeOnly"):
        yield steps
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from plain_secrets(given, choice, root, steps)
    if not isinstance(given, dict | list):
        return
    if "$ref" in schema:
        yield from plain_secrets(given, root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, steps)
    named = schema.get("properties") or dict(enumerate(schema.get("prefixItems", ())))
    other = schema.get("items") or schema.get("additionalProperties")
    if named or isinstance(other, dict):
        for step, each in given.items() if isinstance(given, dict) else enumerate(given):
            yield from plain_secrets(each, named.get(step, other), root, (*steps, step))
