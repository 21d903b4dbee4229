"""State is JSON. This module turns Python values into it, or says where and why that would lose something."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, MutableMapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias, TypeVar
from uuid import UUID, uuid4

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wavegraph.exceptions import InvalidInput
from wavegraph.model.codec import digest
from wavegraph.model.settings import bounds
from wavegraph.model.text import is_unicode, key_path

T = TypeVar("T")

State: TypeAlias = dict[str, Any]

Ref: TypeAlias = str
"""Stands for a value: its JSON text if that is short, `#` and its hash if not, or `~` and a handle if it is private."""

ENGINE_KEYS = frozenset({"errors", "_path", "_waves", "_waiting", "_run_id", "_ms", "_status", "_interrupts"})

_PRIVATE = "_"
_STORED = "#"
_LONGEST_INLINE = 64
_LARGEST_INTEGER = 10**4300  # Python's own limit on turning an integer into text

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode
_parse = json.JSONDecoder().raw_decode


def is_private(key: str) -> bool:
    return key[:1] == _PRIVATE


def is_own_public(key: object) -> bool:
    """Whether it can be a key of the state that is neither private nor the engine's."""
    return isinstance(key, str) and not is_private(key) and key not in ENGINE_KEYS


def is_stored(ref: Ref) -> bool:
    return ref[:1] == _STORED


def stored(refs: Mapping[str, Ref]) -> dict[str, Ref]:
    if _STORED not in "".join(refs.values()):  # many times quicker than looking at each
        return {}
    return {key: ref for key, ref in refs.items() if is_stored(ref)}


def is_handle(ref: Ref) -> bool:
    return ref[:1] == "~"


def new_handle() -> Ref:
    return f"~{uuid4().hex}"


def refer(text: str, values: MutableMapping[Ref, str]) -> Ref:
    """The ref for a JSON text, which is added to `values` unless the ref holds it."""
    if len(text) <= _LONGEST_INLINE:
        return text
    ref = _STORED + digest(text)
    values[ref] = text
    return ref


def encode(value: object, name: str) -> str:
    """The JSON text of `value`. A refusal calls it `name`."""
    limits = bounds()
    try:
        text = dumps(_plain(value, limits.max_depth))
    except _NotJson as refusal:
        raise InvalidInput(f"{key_path(name, refusal.steps[:-12:-1])} {refusal}") from None
    if len(text) > limits.max_value_bytes:
        raise InvalidInput(f"{name} takes {len(text):,} bytes as JSON, and {limits.passed('max_value_bytes')}")
    return text


def decode_all(texts: Mapping[str, str]) -> State:
    """Each key's value from its JSON. One call of the parser is many times quicker than one for each key."""
    values, _ = _parse(f"[{','.join(texts.values())}]")
    return dict(zip(texts, values, strict=True))


def public(state: Mapping[str, T]) -> dict[str, T]:
    if f" {_PRIVATE}" not in f" {' '.join(state)}":  # many times quicker than looking at each
        return {**state}
    return {key: value for key, value in state.items() if not is_private(key)}


def fields_of(model: BaseModel) -> State:
    """A model as a state: its JSON form without computed fields, and its private attributes as they are."""
    fields = json.loads(encode(model, type(model).__name__))
    computed = type(model).model_computed_fields
    return {key: value for key, value in fields.items() if key not in computed} | (model.__pydantic_private__ or {})


def check_keys(state: object, what: str) -> State:
    if not isinstance(state, dict):
        raise InvalidInput(f"{what} must be a dict, not {type(state).__name__}")
    for key in state:
        if not isinstance(key, str):
            raise InvalidInput(f"{what} has the key {key!r}, of type {type(key).__name__}; keys must be strings")
        if not is_unicode(key):
            raise InvalidInput(f"{what} has the key {key!r}, which is not valid Unicode")
    return state


class _NotJson(Exception):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.steps: list[str | int] = []  # innermost first


def _plain(value: object, depth: int) -> object:
    match value:
        case Enum():
            return _plain(value.value, depth)
        case None | str():
            return value
        case int():
            if abs(value) >= _LARGEST_INTEGER:
                raise _NotJson("is an int of more than 4,300 digits, which Python cannot read back from JSON")
            return value
        case float():
            if not math.isfinite(value):
                raise _NotJson(f"is the float {value}, which JSON cannot hold")
            return value
        case dict():
            for key in value:
                if not isinstance(key, str):
                    raise _NotJson(f"has the key {key!r}, of type {type(key).__name__}; JSON's keys are strings")
            return {key: _inside(key, each, depth) for key, each in value.items()}
        case list() | tuple():
            return [_inside(index, each, depth) for index, each in enumerate(value)]
        case BaseModel():
            return _plain(_dump_model(value), depth)
        case date() | time() | timedelta() | UUID() | Decimal():
            return to_jsonable_python(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)}, depth)
    raise _NotJson(f"is of type {type(value).__name__}, which JSON cannot hold")


def _inside(step: str | int, value: object, depth: int) -> object:
    try:
        if depth == 0:
            raise _NotJson(f"is nested too deeply or contains itself: {bounds().passed('max_depth')}")
        return _plain(value, depth - 1)
    except _NotJson as refusal:
        refusal.steps.append(step)
        raise


def _dump_model(model: BaseModel) -> object:
    try:
        _refuse_nan(model.model_dump(), bounds().max_depth)  # the JSON form may turn it into null without a word
        return model.model_dump(mode="json", by_alias=False)
    except (PydanticSerializationError, ValueError) as error:
        raise _NotJson(f"is a {type(model).__name__} that has no JSON form: {error}") from None


def _refuse_nan(value: object, depth: int) -> None:
    if isinstance(value, float):
        _plain(value, depth)
    elif isinstance(value, dict | list | tuple | set) and depth:
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                _refuse_nan(each, depth - 1)
            except _NotJson as refusal:
                refusal.steps.append(step)
                raise
