"""An exception as a run remembers it."""

from __future__ import annotations

import json
import traceback
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from wavegraph.model.rows import Failure
from wavegraph.model.text import storable

_PACKAGE = str(Path(__file__).parents[1])
_SHORTEST_SECRET = 4


def failure_of(error: BaseException, private: Collection[object]) -> Failure:
    """Without our own frames, and without the private values, which messages like to quote."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    message = f"{type(error).__name__}: {report}".removesuffix(": ")
    trace = "".join(report.format()) if report.stack else ""
    return Failure(
        storable(redacted(message, private), 2_000), storable(redacted(trace, private), 20_000), type(error).__name__
    )


def redacted(text: str, private: Iterable[object]) -> str:
    """Blanks the strings, bytes and integers among the private values, unless too short to tell from other text."""
    for spelling in sorted(_spellings(private), key=len, reverse=True):
        if len(spelling) >= _SHORTEST_SECRET:
            text = text.replace(spelling, "[private]")
    return text


def _spellings(values: Iterable[object], depth: int = 4) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield from (value, repr(value)[1:-1], json.dumps(value)[1:-1])
        elif isinstance(value, bytes):
            yield repr(value)[2:-1]
        elif type(value) is int and value.bit_length() < 4096:  # a longer one may be past what Python will print
            yield str(value)
        elif depth and isinstance(value, dict | list | tuple):
            yield from _spellings(value.values() if isinstance(value, dict) else value, depth - 1)
