"""How commands print, and what their exit codes mean."""

from __future__ import annotations

import codecs
import json
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any, NoReturn

import typer

from wavegraph.model.text import encodable, printable


class Exit(IntEnum):
    DONE = 0
    NOT_DONE = 1
    """The run failed, stalled or was cancelled, or a check found a problem."""
    BAD_INPUT = 2
    PAUSED = 3
    NO_REDIS = 4
    TIMEOUT = 5


def say(text: str) -> None:
    """Print progress or an error on stderr."""
    print(_safe(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print text on stdout."""
    print(_safe(text), flush=True)


def show_json(value: Any, *, indent: int | None = 2) -> None:
    """Print JSON on stdout. Control characters and invalid Unicode are written as escapes.

    JSON is UTF-8, so in any other locale all but ASCII is written as an escape too.
    """
    from pydantic_core import to_jsonable_python

    is_utf8 = codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"
    text = json.dumps(value, indent=indent, ensure_ascii=not is_utf8, default=to_jsonable_python)
    if not text.isascii() or "\x7f" in text:
        text = "".join(char if char.isprintable() or char == "\n" else f"{json.dumps(char)[1:-1]}" for char in text)
    print(text, flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[encodable(printable(str(cell)), sys.stdout.encoding) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def say_more(cursor: str | None) -> None:
    if cursor:
        say(f"There are more: add --cursor {cursor}")


def clock(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}Z" if moment else ""


def exit_with(status: str) -> NoReturn:
    raise typer.Exit({"done": Exit.DONE, "paused": Exit.PAUSED}.get(status, Exit.NOT_DONE))


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
