"""An exception as a run remembers it."""

from __future__ import annotations

import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from wavegraph.model.rows import Failure
from wavegraph.model.text import storable

_PACKAGE = str(Path(__file__).parents[1])
_SHORTEST_SECRET = 4


def failure_of(error: BaseException, private: Iterable[object]) -> Failure:
    """Without our own frames, and without the strings among the private values, which messages like to quote."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_PACKAGE)]
    message = f"{type(error).__name__}: {report}".removesuffix(": ")
    trace = "".join(report.format()) if report.stack else ""
    for secret in sorted(_strings(private), key=len, reverse=True):
        for spelling in (secret, repr(secret)[1:-1]):
            message, trace = message.replace(spelling, "[private]"), trace.replace(spelling, "[private]")
    return Failure(storable(message, 2_000), storable(trace, 20_000))


def _strings(values: Iterable[object], depth: int = 4) -> Iterator[str]:
    for value in values:
        if isinstance(value, str) and len(value) >= _SHORTEST_SECRET:
            yield value
        elif depth and isinstance(value, dict | list | tuple):
            yield from _strings(value.values() if isinstance(value, dict) else value, depth - 1)
