"""The ways in which several nodes may set one key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from wavegraph.model.topology import Reducer

_TAKES: dict[Reducer, tuple[type, ...]] = {"append": (list,), "merge": (dict,), "sum": (int, float)}


def misfit(key: str, reducer: Reducer, kind: type) -> str | None:
    """Say why a key with this reducer cannot take a value of that type, or return `None` if it can."""
    if kind in _TAKES[reducer]:
        return None
    wanted = " or ".join(each.__name__ for each in _TAKES[reducer])
    return f"{key!r} has the reducer {reducer!r}, which takes {wanted}, not {kind.__name__}"


def combine(reducer: Reducer, values: Iterable[Any]) -> object:
    """Reduce the values in order. A null, which only an input can hold, is skipped."""
    values = [value for value in values if value is not None]
    if reducer == "append":
        return [item for value in values for item in value]
    if reducer == "merge":
        return {key: item for value in values for key, item in value.items()}
    return sum(values)
