"""Reads typed text: `START -> plan`, `plan -> a, b, c -> edit`, `review --fail--> edit`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from wavegraph.plan.sketch import Sketch, quoted, refusal, terminal_or

_WORD = r"[^\s\x00-\x7f\u2010-\u2bff\uff0c\uff1b]|\w"  # not dashes, quotes, arrows or wide commas
_NAME = re.compile(rf'\s*+(?:["“]([^"“”]++)["”]|((?:{_WORD})(?:{_WORD}|\.|-(?={_WORD}))*+))\s*+')
_TIP = r"(?:[-–—]++\s?>|[→⟶])"  # noqa: RUF001
_ARROW = re.compile(_TIP)
_ROUTE = re.compile(rf'(?:-{{2,}}+|[–—]++)\s*+(?:"([^"]*+)"\s*+|((?:(?!--)[^<>#"→⟶–—])+?))-*?{_TIP}')  # noqa: RUF001
_EXAMPLES = "Lines look like `a -> b, c` or `review --fail--> edit`."


def read(lines: Iterable[tuple[int, str]], sketch: Sketch) -> None:
    for number, text in lines:
        _read_line(text.strip(), number, sketch)


def _read_line(text: str, line: int, sketch: Sketch) -> None:
    at = 0
    if text and not text.startswith("#"):
        sources, at = _names(text, 0, line, sketch)
        while at < len(text) and text[at] != "#":
            label = None
            if not (arrow := _ARROW.match(text, at)):
                if not (arrow := _ROUTE.match(text, at)):
                    hint = "Put a name with spaces in double quotes." if _NAME.match(text, at) else _EXAMPLES
                    raise refusal(line, f"expected an arrow or a comma before {quoted(text[at:])}. {hint}")
                label = arrow[2].strip() if arrow[1] is None else arrow[1]
            targets, at = _names(text, arrow.end(), line, sketch)
            sketch.connect(sources, targets, label, line)
            sources = targets
    sketch.comment(text[at + 1 :], line)


def _names(text: str, at: int, line: int, sketch: Sketch) -> tuple[list[str], int]:
    names = []
    while True:
        if not (name := _NAME.match(text, at)):
            place = f"before {quoted(text[at:])}" if text[at:].strip() else f"after {quoted(text)}"
            raise refusal(line, f"expected a node's name {place}. {_EXAMPLES}")
        if name[2] and not name[2].isprintable():
            raise refusal(line, f"{quoted(name[2])} holds a character that cannot be seen. Type it again.")
        names.append(name[1] or terminal_or(name[2]))
        sketch.mention(names[-1], line)
        if not text.startswith(",", name.end()):
            return names, name.end()
        at = name.end() + 1
