"""Rebuilds typed values from their JSON, and finds where a rebuilt value differs from the original."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import lru_cache, partial
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

T = TypeVar("T")

_MISSING: Any = object()
_SCALAR_ERRORS = ("int_type", "float_type", "bool_type")
_TIME_ERRORS = ("date_type", "datetime_type", "time_type", "time_delta_type")


@lru_cache(maxsize=256)
def adapter_of(model: type) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def rebuild(adapter: TypeAdapter[T], text: str) -> T:
    """Validate JSON strictly, so that "3" is no int, and by the fields' names. Raises `ValidationError`."""
    validate = partial(adapter.validate_json, text, by_name=True, by_alias=False)
    try:
        return validate(strict=True)
    except ValidationError as error:
        if not _leaves_json_mode(adapter):
            raise
        # Behind a `before` or `wrap` validator pydantic sees Python objects, and in strict mode it then takes no
        # string for a date and no list for a tuple (pydantic/pydantic#12236). Lax mode does, so it decides,
        # unless it coerced something that strict JSON would have refused too.
        value = validate(strict=False)
        if coerced := [each for each in error.errors() if _was_coerced(each, value)]:
            raise ValidationError.from_exception_data(error.title, coerced, hide_input=True) from None  # type: ignore[arg-type]
        return value


@lru_cache(maxsize=256)
def _leaves_json_mode(adapter: TypeAdapter[Any]) -> bool:
    kinds = ("function-before", "function-wrap", "chain")
    return any(part.get("type") in kinds or part.get("custom_init") is True for part in dicts_in(adapter.core_schema))


def dicts_in(schema: object) -> Iterator[Mapping[str, Any]]:
    """Every dict of a JSON Schema or a core schema, at any depth."""
    if isinstance(schema, dict):
        yield schema
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from dicts_in(part)


def _was_coerced(error: ErrorDetails, value: Any) -> bool:
    """Whether lax mode coerced the scalar that strict mode refused. In a union, another member may have taken it."""
    if not (error["type"] in _SCALAR_ERRORS or (error["type"] in _TIME_ERRORS and not isinstance(error["input"], str))):
        return False
    for step in error["loc"]:  # the step that names a union's member leads nowhere
        value = (_parts(value) or {}).get(step, _MISSING)
    return value is not _MISSING


@dataclass(frozen=True)
class Loss:
    steps: tuple[Any, ...]
    problem: str
    """What is wrong at that path, as the end of a sentence. It quotes no value, because that may be a secret."""


def is_instance(value: object) -> bool:
    """Whether it is an instance of a model or a dataclass."""
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def holds(value: object, test: Callable[[object], bool]) -> bool:
    """Whether the value passes the test, or anything in its dicts, lists and tuples does."""
    if isinstance(value, dict | list | tuple):
        return any(holds(part, test) for part in (value.values() if isinstance(value, dict) else value))
    return test(value)


def loss_in_instances(original: object, rebuilt: object) -> Loss | None:
    """The first loss in a model or dataclass that came back as one. Other values only take their JSON form."""
    if is_instance(original):
        return loss(original, rebuilt) if is_instance(rebuilt) else None
    before, after = _parts(original) or {}, _parts(rebuilt) or {}
    for step in before:
        if step in after and (found := loss_in_instances(before[step], after[step])):
            return Loss((step, *found.steps), found.problem)
    return None


def loss(original: object, rebuilt: object) -> Loss | None:
    """The first place at which `rebuilt` does not equal `original`."""
    before, after = _parts(original), _parts(rebuilt)
    if before is None or after is None:
        if _equal(original, rebuilt):
            return None
    elif _kind(original) is _kind(rebuilt):
        for step, each in before.items():
            if found := loss(each, after[step]) if step in after else Loss((), "would be lost"):
                return Loss((step, *found.steps), found.problem)
        if len(before) == len(after):
            return None
    if _kind(original) is _kind(rebuilt) or original is None:
        return Loss((), "would come back with another value")
    return Loss((), f"is of type {type(original).__name__}, and would come back as {type(rebuilt).__name__}")


def _equal(original: object, rebuilt: object) -> bool:
    if type(original).__eq__ is object.__eq__ and _is_opaque(original):
        return type(original) is type(rebuilt)
    if isinstance(original, datetime) and isinstance(rebuilt, datetime):
        # In the hour that a change of clocks repeats, Python holds a time unequal to every time in another zone.
        return original == rebuilt or original.isoformat() == rebuilt.isoformat()
    try:
        return original is rebuilt or bool(original == rebuilt)
    except ValueError:  # an array, which compares item by item
        return repr(original) == repr(rebuilt)


def _is_opaque(value: object) -> bool:
    """Whether it is an object such as a lock or a client, which a model may make anew without losing anything."""
    return not isinstance(value, Enum | type)


def _kind(value: object) -> type:
    if isinstance(value, BaseModel):
        return value.__pydantic_generic_metadata__["origin"] or type(value)
    return next((kind for kind in (dict, list, tuple) if isinstance(value, kind)), type(value))


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by name, key or index. `None` for any other value."""
    if isinstance(value, BaseModel):
        fields = {name: each for name, each in vars(value).items() if name in type(value).model_fields}
        return fields | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if is_instance(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else None
