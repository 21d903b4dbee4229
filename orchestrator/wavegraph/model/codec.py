"""The JSON form of our own dataclasses, and the version of every stored format."""

from __future__ import annotations

from functools import cached_property
from hashlib import sha256
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.text import first_problem

FORMAT = 1

T = TypeVar("T")


class NewerFormat(DamagedRecord):
    """Nothing is wrong with it, and a later release can read it."""


class Codec(Generic[T]):
    """Fields at their default are left out, so a default is part of the format: add fields, never change one."""

    def __init__(self, shape: type[T] | Any, what: str, *, defaults: bool = False) -> None:
        """`defaults` writes them all the same, as the tag of a union needs."""
        self._defaults = defaults
        self._shape = shape
        self._what = what

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._shape)

    def dump(self, value: T) -> str:
        return self._adapter.serializer.to_json(value, exclude_defaults=not self._defaults).decode()

    def load(self, text: str) -> T:
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise DamagedRecord(f"{self._what} is damaged: {first_problem(error)}") from None


def check_format(found: object, what: str) -> None:
    if str(found) == str(FORMAT):
        return
    if str(found).isdecimal() and int(str(found)) > FORMAT:
        raise NewerFormat(f"{what} has format {found}, and this release reads format {FORMAT}. Upgrade wavegraph.")
    raise DamagedRecord(f"{what} is damaged: it has no format version")


def digest(*parts: object) -> str:
    """A stable 128-bit name for the parts."""
    return sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:32]
