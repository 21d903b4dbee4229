"""State is JSON. This module turns Python values into it, or says where and why that would lose something."""

from __future__ import annotations

import dataclasses
import json
import math
import sys
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from io import IOBase
from pathlib import PurePath
from typing import Any, TypeAlias
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from wavegraph.exceptions import InvalidInput
from wavegraph.model.blobs import USE_A_BLOB
from wavegraph.model.state import Replace, State
from wavegraph.model.text import is_unicode, key_path
from wavegraph.settings import bounds

Dump: TypeAlias = Callable[[Any], object]
"""Gives the JSON form of a model or a dataclass that is found in a value."""

_LARGEST_INTEGER = 10**4300  # Python's own limit on turning an integer into text
_SECRETS = (Secret, SecretStr, SecretBytes)
_SECRET = (
    "is a secret, of which only the mask would be stored. "
    "Put its get_secret_value() under a private key, which is one that starts with '_'"
)

dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False, allow_nan=False).encode
_parse = json.JSONDecoder().raw_decode


def encode(value: object, name: str, dump: Dump | None = None) -> str:
    """The JSON text of `value`. A refusal calls it `name`."""
    limits = bounds()
    try:
        text = dumps(_plain(value, limits.max_depth, dump or dump_instance))
    except NotJson as refusal:
        raise InvalidInput(f"{key_path(name, refusal.path)} {refusal}") from None
    if len(text) > limits.max_value_bytes:
        limit = limits.passed("max_value_bytes")
        raise InvalidInput(f"{name} takes {len(text):,} bytes as JSON, and {limit}. {USE_A_BLOB}")
    return text


def encode_field(model: BaseModel, key: str, *, round_trip: bool = False) -> str | None:
    """The JSON text of one field, as its model writes it. `None` if the model leaves it out."""
    try:
        shown = _dump_model(model, round_trip=round_trip, include={key})
    except NotJson as refusal:
        raise InvalidInput(f"{key_path('', refusal.path or [key])} {refusal}") from None
    return encode(shown[key], key) if key in shown else None


def plain_scalar(value: object) -> object:
    """Python's own form of a path, a lazy string of Django's, or a number or boolean of numpy's. Others are kept."""
    if isinstance(value, (PurePath, getattr(sys.modules.get("django.utils.functional"), "Promise", ()))):
        return str(value)
    numpy = sys.modules.get("numpy")  # if nobody has imported it, no value is one of its own
    if numpy and isinstance(value, numpy.generic) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.item()
    return value


def decode_all(texts: Mapping[str, str]) -> State:
    """Each key's value from its JSON. One call of the parser is many times quicker than one for each key."""
    values, _ = _parse(f"[{','.join(texts.values())}]")
    return dict(zip(texts, values, strict=True))


def fields_of(model: BaseModel) -> State:
    """A model as a state: its JSON form without computed fields."""
    fields = json.loads(encode(model, type(model).__name__))
    computed = type(model).model_computed_fields
    return {key: value for key, value in fields.items() if key not in computed}


def check_keys(state: object, what: str) -> State:
    if not isinstance(state, dict):
        raise InvalidInput(f"{what} must be a dict, not {type(state).__name__}")
    for key in state:
        if not isinstance(key, str):
            raise InvalidInput(f"{what} has the key {key!r}, of type {type(key).__name__}; keys must be strings")
        if not is_unicode(key):
            raise InvalidInput(f"{what} has the key {key!r}, which is not valid Unicode")
    return state


class NotJson(Exception):
    """Raised inside a value. Each enclosing container adds a step, and `encode` turns it into `InvalidInput`."""

    def __init__(self, problem: str, steps: Sequence[str | int] = ()) -> None:
        super().__init__(problem)
        self.steps = list(reversed(steps))  # innermost first

    @property
    def path(self) -> list[str | int]:
        """The outermost 11 steps, which is enough for a message about a value that contains itself."""
        return self.steps[::-1][:11]


def _plain(value: object, depth: int, dump: Dump) -> object:
    match value:
        case Enum():
            return _plain(value.value, depth, dump)
        case None | str():
            return value
        case int():
            if abs(value) >= _LARGEST_INTEGER:
                raise NotJson("is an int of more than 4,300 digits, which Python cannot read back from JSON")
            return value
        case float():
            if not math.isfinite(value):
                raise NotJson(f"is the float {value}, which JSON cannot hold")
            return value
        case dict():
            for key in value:
                if not isinstance(key, str):
                    raise NotJson(f"has the key {key!r}, of type {type(key).__name__}; JSON's keys are strings")
            return {key: _inside(key, each, depth, dump) for key, each in value.items()}
        case list() | tuple():
            return [_inside(index, each, depth, dump) for index, each in enumerate(value)]
        case BaseModel():
            return _plain(dump(value), depth, dump)
        case date() | time() | timedelta() | UUID() | Decimal():
            return to_jsonable_python(value)
        case Replace():
            raise NotJson("is a Replace, which can only be the whole value of a key that a node returns")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dump(value), depth, dump)
    if (scalar := plain_scalar(value)) is not value:
        return _plain(scalar, depth, dump)
    if isinstance(value, _SECRETS):
        raise NotJson(_SECRET)
    if isinstance(value, Coroutine):
        raise NotJson("is of type coroutine. Await it; for a step, use `await ctx.astep(...)` in an async node")
    hint = f". {USE_A_BLOB}" if isinstance(value, bytes | bytearray | memoryview | IOBase) else ""
    raise NotJson(f"is of type {type(value).__name__}, which JSON cannot hold{hint}")


def _inside(step: str | int, value: object, depth: int, dump: Dump) -> object:
    try:
        if depth == 0:
            raise NotJson(f"is nested too deeply or contains itself: {bounds().passed('max_depth')}")
        return _plain(value, depth - 1, dump)
    except NotJson as refusal:
        refusal.steps.append(step)
        raise


def dump_instance(instance: Any, *, round_trip: bool = False) -> object:
    """A model's JSON form, or a dataclass's fields."""
    if isinstance(instance, BaseModel):
        return _dump_model(instance, round_trip=round_trip)
    if round_trip and hasattr(instance, "__pydantic_serializer__"):
        return instance.__pydantic_serializer__.to_python(instance, mode="json", by_alias=False, round_trip=True)
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}


def plain(value: object, dump: Dump) -> object:
    """Convert `value` to JSON's own types. Raises `NotJson`."""
    return _plain(value, bounds().max_depth, dump)


def _dump_model(model: BaseModel, *, round_trip: bool = False, include: set[str] | None = None) -> Any:
    """A model's JSON form, by its fields' names. Raises `NotJson` where that would mask a secret or lose a NaN."""
    dump = partial(model.model_dump, by_alias=False, round_trip=round_trip, include=include)
    try:
        shown = dump(mode="json", fallback=_unknown_to_pydantic)
        try:
            unmasked = dump()
        except TypeError:  # pydantic cannot dump a set of models to Python, where it would be a set of dicts
            unmasked = {key: value for key, value in model if key in shown}
        _refuse_hidden(unmasked, shown, bounds().max_depth)
    except (PydanticSerializationError, ValueError) as error:
        subject = "" if include else f"is a {type(model).__name__} that "
        raise NotJson(f"{subject}has no JSON form: {error}") from None
    return shown


def _unknown_to_pydantic(value: object) -> object:
    if (scalar := plain_scalar(value)) is value:
        raise ValueError(f"it holds a value of type {type(value).__name__}")
    return scalar


def _refuse_hidden(value: object, shown: object, depth: int) -> None:
    """Walk a model's Python dump beside `shown`, its JSON dump, which writes NaN as null and a secret as a mask."""
    if isinstance(value, BaseModel):
        _dump_model(value)
    elif isinstance(value, dict | list | tuple | set | frozenset | deque):
        parts = list(value.items() if isinstance(value, dict) else enumerate(value)) if depth else []
        beside = list(shown.values()) if isinstance(shown, dict) else shown
        if not isinstance(beside, list) or len(beside) != len(parts) or isinstance(value, set | frozenset):
            beside = [shown] * len(parts)
        for (step, each), each_shown in zip(parts, beside, strict=True):
            try:
                _refuse_hidden(each, each_shown, depth - 1)
            except NotJson as refusal:
                refusal.steps.append(step)
                raise
    elif isinstance(value, _SECRETS):
        mask = "**********" if isinstance(value, SecretBytes) else str(value)
        if value.get_secret_value() not in ("", b"", mask) and json.dumps(mask) in json.dumps(shown):
            raise NotJson(_SECRET)
    elif not isinstance(value, str | int) and isinstance(number := plain_scalar(value), float):
        _plain(number, depth, dump_instance)
