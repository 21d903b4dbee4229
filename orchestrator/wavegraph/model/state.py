"""What a run's state is made of: its keys, and the refs that stand for their values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeAlias, TypeVar

T = TypeVar("T")

State: TypeAlias = dict[str, Any]

Schema: TypeAlias = dict[str, Any]
"""A JSON Schema, which is how a type reaches the processes that hold no user code."""

Ref: TypeAlias = str
"""Stands for a value: its JSON text if that is short, `#` and its hash if not, or `~` and a handle if it is private.

`+` and a hash stands for a value that is stored in segments.
"""

STORED = "#"
SEGMENTED = "+"
HANDLE = "~"

ENGINE_KEYS = frozenset(
    {"errors", "_path", "_waves", "_waiting", "_run_id", "_ms", "_status", "_interrupts", "_receiving", "_undone"}
)


class Replace(Generic[T]):
    """What a node returns for a key that has a reducer, to set the key to `value` and not add to it."""

    # It is no dataclass, because a misplaced one would then be stored as a dict, and not refused.
    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Replace) and bool(self.value == other.value)

    def __repr__(self) -> str:
        return f"Replace({self.value!r})"


def is_private(key: str) -> bool:
    return key.startswith("_")


def is_own_public(key: object) -> bool:
    """Whether it can be a key of the state that is neither private nor the engine's."""
    return isinstance(key, str) and not is_private(key) and key not in ENGINE_KEYS


def public(state: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in state.items() if not is_private(key)}


def is_stored(ref: Ref) -> bool:
    return ref.startswith((STORED, SEGMENTED))


def is_handle(ref: Ref) -> bool:
    return ref.startswith(HANDLE)
