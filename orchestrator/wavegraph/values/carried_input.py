"""The input of a run that will be given carried keys. It is only a part of the run's first state."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from pydantic import BaseModel

from wavegraph.exceptions import InvalidInput
from wavegraph.model.state import Schema, State
from wavegraph.model.topology import Topology
from wavegraph.values.reducers import misfit


def check_additions(graph: Topology, texts: Mapping[str, str]) -> None:
    """Refuse a value that its key's reducer could not add to what is carried."""
    for key in graph.carry:
        value = json.loads(texts.get(key, "null")) if key in graph.reducers else None
        if value is not None and (problem := misfit(key, graph.reducers[key], type(value))):
            raise InvalidInput(f"the input of {graph.name!r} is added to the carried state, and {problem}")


def relaxed(schema: Schema, carry: Collection[str]) -> Schema:
    """The state's schema, without requiring the carried keys. The run's first task checks the whole state."""
    if ref := schema.get("$ref"):  # as a recursive model has
        schema = {"$defs": schema["$defs"], **schema["$defs"][ref.rpartition("/")[2]]}
    return schema | {"required": [key for key in schema.get("required", ()) if key not in carry]}


def without_defaults(fields: State, given: BaseModel, carry: Collection[str]) -> State:
    """Leave out the carried fields that a model has only by default, or they would overwrite what is carried."""

    def is_default(key: str) -> bool:
        field, value = type(given).model_fields.get(key), getattr(given, key, None)
        if field is None or key in given.model_fields_set:
            return False
        if not isinstance(value, list | dict | set | BaseModel):  # Only these can have been changed in place.
            return True
        return bool(value == field.get_default(call_default_factory=True, validated_data=dict(given)))

    return {key: value for key, value in fields.items() if not (key in carry and is_default(key))}
