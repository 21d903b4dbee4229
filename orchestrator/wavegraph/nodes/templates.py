"""Text with places for the state's values: `{title}`, `{angles[0]}`, `{order.total:.2f}`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from string import Formatter
from typing import Any

from wavegraph.exceptions import DoNotRetry
from wavegraph.model.text import did_you_mean, key_path

_FIELD = re.compile(r"[^.\[\]]+(\.[^.\[\]]+|\[[^\[\]]+\])*")
_STEP = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")


class Template:
    """Dots and brackets both look up keys and indexes, never attributes, and a value is never read as a template."""

    def __init__(self, text: str) -> None:
        """Raises ValueError if `text` is malformed."""
        self._parts = list(Formatter().parse(text))
        self.keys: set[str] = set()
        for _, field, _, _ in self._parts:
            if field is not None:
                if not _FIELD.fullmatch(field):
                    raise ValueError(f"{{{field}}} names no key. For a brace itself, write two")
                self.keys.add(_steps(field)[0])

    def __call__(self, state: Mapping[str, Any]) -> str:
        pieces = []
        for literal, field, spec, conversion in self._parts:
            pieces.append(literal)
            if field is not None:
                value = Formatter().convert_field(_look_up(state, _steps(field)), conversion)
                is_text = isinstance(value, str) or spec
                pieces.append(format(value, spec or "") if is_text else json.dumps(value, ensure_ascii=False))
        return "".join(pieces)


def _steps(field: str) -> list[str]:
    return [bracketed.strip("'\"") or dotted for bracketed, dotted in _STEP.findall(field)]


def _look_up(state: Mapping[str, Any], steps: list[str]) -> Any:
    value: Any = state
    for depth, step in enumerate(steps):
        if isinstance(value, Mapping) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        else:
            place = key_path("", steps[:depth]) or "the state"
            hint = did_you_mean(step, value) if isinstance(value, Mapping) else ""
            raise DoNotRetry(f"the template needs {step!r}, which {place} does not have.{hint}")
    return value
