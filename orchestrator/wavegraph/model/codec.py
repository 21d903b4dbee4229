"""The JSON form of our own dataclasses."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cached_property, reduce
from hashlib import sha256
from typing import Any, Generic, NamedTuple, TypeVar
from weakref import WeakSet

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from wavegraph.exceptions import DamagedRecord
from wavegraph.model.formats import NewerFormat, check_format
from wavegraph.model.text import first_problem

T = TypeVar("T")


class UnknownField(NamedTuple):
    """A field that a later release wrote."""

    path: tuple[str | int, ...]
    owner: object
    """The object that the field was read with. If that has been replaced since, the field no longer applies."""
    value: object


class Codec(Generic[T]):
    """Writes and reads one type. A field at its default is left out, so a default is part of the format."""

    def __init__(self, shape: type[T] | Any, what: str, *, defaults: bool = False) -> None:
        """`what` names the type in errors. `defaults` writes every field, as the tag of a union needs."""
        self._defaults = defaults
        self._shape = shape
        self._what = what
        _codecs.add(self)

    def dump(self, value: T, unknown: Sequence[UnknownField] = ()) -> str:
        """`unknown` is what `load_keeping` gave with this value."""
        text = self._adapter.serializer.to_json(value, exclude_defaults=not self._defaults, by_alias=True).decode()
        if not unknown:
            return text
        data = json.loads(text)
        for (*parents, name), owner, kept in unknown:
            if self._find(value, parents) is owner:
                reduce(lambda outer, step: outer[step], parents, data)[name] = kept
        return json.dumps(data, separators=(",", ":"))

    def load(self, text: str) -> T:
        """Ignores unknown fields. An unknown member of a union raises `NewerFormat`."""
        try:
            return self._adapter.validator.validate_json(text)  # type: ignore[no-any-return]
        except ValidationError as error:
            problem = error.errors()[0]
            if problem["type"] == "union_tag_invalid":
                kind = f"is of the type {problem['ctx']['tag']!r}"
                raise NewerFormat(
                    f"{self._what} {kind}, which this release does not know. Upgrade wavegraph."
                ) from None
            raise DamagedRecord(f"{self._what} is damaged: {first_problem(error)}") from None

    def load_keeping(self, text: str) -> tuple[T, list[UnknownField]]:
        """Like `load`, for a value that will be written back. It also returns the unknown fields, at any depth."""
        try:
            return self._strict_adapter.validator.validate_json(f"[{text}]")[0], []
        except ValidationError as error:
            value = self.load(text)
            found = ((self._without_tags(value, problem["loc"][1:]), problem["input"]) for problem in error.errors())
            return value, [UnknownField(path, self._find(value, path[:-1]), kept) for path, kept in found]

    def load_stamped(self, stamped: str) -> T:
        """Read JSON that follows its format number and a space."""
        found, _, text = stamped.partition(" ")
        check_format(found, self._what)
        return self.load(text)

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._shape)

    @cached_property
    def _strict_adapter(self) -> TypeAdapter[tuple[T]]:
        """pydantic takes no configuration for a dataclass, but passes that of a tuple on to the dataclasses inside."""
        return TypeAdapter(tuple[self._shape], config=ConfigDict(extra="forbid"))  # type: ignore[name-defined]

    @classmethod
    def _without_tags(cls, value: Any, location: Sequence[str | int]) -> tuple[str | int, ...]:
        """The path in the JSON. pydantic's location also has a step for each member of a union, named by its `kind`."""
        path: list[str | int] = []
        steps = iter(location)
        for step in steps:
            is_tag = step == getattr(cls._find(value, path), "kind", None)
            path.append(next(steps, step) if is_tag else step)
        return tuple(path)

    @staticmethod
    def _find(value: Any, path: Sequence[Any]) -> object:
        """The object at that path of the JSON, or `None` if there is none any more."""
        try:
            for step in path:
                value = value[step] if isinstance(value, dict | list | tuple) else getattr(value, step)
        except (AttributeError, LookupError):
            return None
        return value


_codecs: WeakSet[Codec[Any]] = WeakSet()


def build_codecs() -> None:
    """Build now what each codec would build on first use, which takes as long as dozens of steps."""
    for codec in list(_codecs):
        _ = codec._adapter, codec._strict_adapter


def stored_as(name: str) -> Any:
    """An annotation for a field whose stored name differs from its name in the code. It must hold no dataclass."""
    return Field(alias=name)


def digest(*parts: object) -> str:
    """A stable 128-bit name for the parts."""
    return sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).hexdigest()[:32]
