"""Encodes inputs and answers for a type that the caller knows only by its JSON Schema.

The schema names the classes that will be rebuilt. Each instance of one is tried against its own class, and is refused
with its path unless it comes back equal.
"""

from __future__ import annotations

from functools import cached_property, partial

from pydantic import ValidationError

from wavegraph.model.state import Schema
from wavegraph.model.text import first_problem
from wavegraph.values.early_check import UNCHECKED
from wavegraph.values.encoding import NotJson, dump_instance, dumps, encode, plain
from wavegraph.values.round_trip import Loss, adapter_of, dicts_in, loss, rebuild
from wavegraph.values.state_models import ADVICE


class SchemaEncoder:
    """Encodes values for the type that `schema` describes, or with `part` for one of its fields."""

    def __init__(self, schema: Schema, part: Schema | None = None) -> None:
        self._schema = schema
        self._part = schema if part is None else part

    def field(self, key: str) -> SchemaEncoder | None:
        root = self._definitions.get(self._part.get("$ref", ""), self._part)  # a recursive model is only a `$ref`
        part = root.get("properties", {}).get(key)
        return SchemaEncoder(self._schema, part) if part else None

    def encode(self, value: object, name: str) -> str:
        return encode(value, name, self._dump)

    def class_of(self, instance: object) -> type | None:
        """The instance's class, or the nearest of its bases, that the schema names."""
        return next((kind for kind in type(instance).__mro__ if _title(kind) in self._titles), None)

    @cached_property
    def _definitions(self) -> dict[str, Schema]:
        return {f"#/$defs/{name}": each for name, each in self._schema.get("$defs", {}).items()}

    @cached_property
    def _reachable(self) -> list[Schema]:
        """The part, and every definition that it refers to."""
        found, unseen = [self._part], dict(self._definitions)
        for part in found:
            refs = (each.get("$ref") for each in dicts_in(part))
            found += [unseen.pop(ref) for ref in refs if isinstance(ref, str) and ref in unseen]
        return found

    @cached_property
    def _titles(self) -> set[str]:
        is_field = self._part is not self._schema  # whose title is made from its key, and names no class
        return {each.get("title", "").partition("[")[0] for each in self._reachable[is_field:]}

    @cached_property
    def _shadowed(self) -> dict[str, str]:
        """Maps a class to an earlier member of its union with the same fields, which pydantic would choose instead."""
        shadowed = {}
        for union in (each.get("anyOf") for each in dicts_in(self._reachable)):
            first: dict[str, str] = {}
            for member in (each for each in union if isinstance(each, dict)) if isinstance(union, list) else ():
                model = self._definitions.get(member.get("$ref", ""), {})
                if "properties" in model and "title" in model and UNCHECKED not in model:
                    title = first.setdefault(dumps(model["properties"]), model["title"])
                    if title != model["title"]:
                        shadowed[model["title"]] = title
        return shadowed

    def _dump(self, instance: object) -> object:
        if (kind := self.class_of(instance)) is None:
            return dump_instance(instance)
        if twin := self._shadowed.get(_title(kind)):
            raise NotJson(f"is of type {type(instance).__name__}, and would come back as {twin}. {ADVICE}")
        for round_trip in (False, True):
            shown = plain(instance, partial(dump_instance, round_trip=round_trip))
            try:
                if not (found := loss(instance, rebuild(adapter_of(kind), dumps(shown)))):
                    return shown
            except ValidationError as error:
                found = Loss((), f"cannot be rebuilt from its JSON: {first_problem(error)}")
        assert found
        raise NotJson(f"{found.problem}. {ADVICE}", found.steps)


def _title(kind: type) -> str:
    """A class's title in a schema, without the parameters of a generic one."""
    return str(getattr(kind, "model_config", {}).get("title") or kind.__name__).partition("[")[0]
