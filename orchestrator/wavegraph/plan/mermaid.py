"""What Mermaid's diagrams have in common: how text is escaped, and the statements that only change the looks."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator
from html.entities import html5
from itertools import chain

from wavegraph.plan.sketch import refusal

Lines = Iterator[tuple[int, str]]

CLASS = r"(?::::\w(?:\w|-(?=\w))*+)?"
"""The `:::name` that may follow a node."""
LOOKS = re.compile(
    r"(?:classDef|class|style|linkStyle|click)\s++[\w\"][^;\n]*+|direction\s++(?:TB|TD|BT|LR|RL)\b|acc(?:Title|Descr)\s*+:.*+"
)
_ENTITY = re.compile(r"#(?:([0-9]{1,7})|(\w{1,32}));")
_UNSAFE = re.compile(r"[^\w ,.?!'=+/-]|^ | $|(?<=direction) ")  # Mermaid takes any line with `direction TB` for that


def escape(text: str) -> str:
    """Escape text for Mermaid's double quotes, which must hold at least one character."""
    return _UNSAFE.sub(lambda match: f"#{ord(match[0])};", text) or " "


def unescape(text: str) -> str:
    def character(entity: re.Match[str]) -> str:
        if entity[1] and int(entity[1]) <= sys.maxunicode:
            return chr(int(entity[1]))
        return html5.get(f"{entity[2]};", entity[0])

    return _ENTITY.sub(character, text)


def skip_block(number: int, lines: Iterable[tuple[int, str]], closing: str) -> None:
    """Pass over the lines up to the one that starts with `closing`, or that holds it if it is a bracket."""
    for _, text in lines:
        if closing in text if closing.startswith("}") else text.strip().startswith(closing):
            return
    raise refusal(number, f"what this line opens is never closed with {closing!r}")


def skipped_aside(number: int, text: str, lines: Lines) -> bool:
    """Pass over a directive or a long description, if this line opens one."""
    if aside := re.match(r"(%%)\{|accDescr\s*+\{", text):
        skip_block(number, chain([(number, text)], lines), "}%%" if aside[1] else "}")
    return bool(aside)
