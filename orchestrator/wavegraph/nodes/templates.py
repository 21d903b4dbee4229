"""Text with placeholders for the state's values: `{title}`, `{angles[0]}`, `{order.total:.2f}`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from string import Formatter
from typing import Any

from wavegraph.exceptions import DoNotRetry
from wavegraph.model.text import did_you_mean, key_path

# One that starts with a quote or a space is an example of JSON whose braces were not doubled.
_FIELD = re.compile(r"(?![\s\"'])[^.\[\]]+(\.[^.\[\]]+|\[[^\[\]]+\])*")
_STEP = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")


class Template:
    """Dots and brackets both look up keys and indexes, never attributes, and a value is never read as a template."""

    def __init__(self, text: str) -> None:
        """Raises ValueError if `text` is malformed."""
        self._parts = list(Formatter().parse(text))
        self.keys: set[str] = set()
        for _, field, spec, conversion in self._parts:
            if field is not None:
                if not _FIELD.fullmatch(field):
                    raise ValueError(f"{{{field}}} names no key. For a brace itself, write two")
                if conversion not in (None, "r", "s", "a") or "{" in (spec or ""):
                    raise ValueError(f"what follows {field!r} is no format. For a brace itself, write two")
                self.keys.add(_steps(field)[0])

    def __call__(self, state: Mapping[str, Any]) -> str:
        pieces = []
        for literal, field, spec, conversion in self._parts:
            pieces.append(literal)
            if field is not None:
                value = Formatter().convert_field(_look_up(state, _steps(field)), conversion)
                pieces.append(_formatted(value, field, spec or ""))
        return "".join(pieces)


def _formatted(value: object, field: str, spec: str) -> str:
    try:
        return format(value, spec) if isinstance(value, str) or spec else json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        how = f"in the format {spec!r}" if spec else "as JSON"
        raise DoNotRetry(f"the template cannot write {field!r}, of type {type(value).__name__}, {how}") from None


def _steps(field: str) -> list[str]:
    return [bracketed.strip("'\"") or dotted for bracketed, dotted in _STEP.findall(field)]


def _look_up(state: Mapping[str, Any], steps: list[str]) -> Any:
    value: Any = state
    taken: list[str | int] = []
    for step in steps:
        if isinstance(value, Mapping) and step in value:
            value = value[step]
            taken.append(step)
        elif isinstance(value, list) and re.fullmatch(r"-?\d+", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
            taken.append(int(step))
        else:
            where = key_path("", taken) or "the state"
            hint = did_you_mean(step, value) if isinstance(value, Mapping) else ""
            hint += f" Its length is {len(value)}." if isinstance(value, list) else ""
            raise DoNotRetry(f"the template needs {step!r}, which {where} does not have.{hint}")
    return value
