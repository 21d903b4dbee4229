r"""Parses what LangGraph's `draw_mermaid()` prints into nodes and arrows.

It prints one statement on each line, and leaves names and labels unquoted, so it is often not valid Mermaid. A node's
id is its path through subgraphs, joined by `:`, with each character other than a letter, a digit, `_` and `-` written
as a backslash and its code in hex: `my\20sub\3aplan`. Older releases write `_` for each of them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TypeAlias

from wavegraph.model.text import listing
from wavegraph.plan.mermaid import LOOKS, Lines, skipped_aside
from wavegraph.plan.sketch import Sketch, quoted, refusal

Path: TypeAlias = tuple[str, ...]
"""The names of the subgraphs around a node, and then its own."""

_ID = r"[\w\\-]++"
_OPENING = re.compile(r"\s*+__start__(?:[([]|\s*+-[-.])")
_NODE = re.compile(rf"({_ID})(?:\(\[(.*)\]\):::\w++|\((.*)\)(?::::\w++)?|\[(.*)\](?::::\w++)?);?", re.DOTALL)
_ARROW = re.compile(
    rf"""(?P<source>{_ID})\s++
    (?: (?P<solid>-->|--\s&nbsp;.*&nbsp;\s-->) | -\.-> | -\.\s(?P<label>.*)\s\.-> | -\.?->\|(?P<piped>[^|]*+)\| )
    \s*+(?P<target>{_ID})\s*+;?""",
    re.VERBOSE,
)
_METADATA, _METADATA_END = "<hr/><small><em>", "</em></small>"
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_COLON = r"\3a"
# A code has no fixed length, so `\e9c` may be one character or two. These are the likely lengths, in order: an emoji;
# Chinese, Japanese and Korean; a space, common punctuation and accented Latin; other alphabets; anything else.
_CODE = re.compile(r"\\(1fX{3}|(?:30|4[ef]|[5-9a-c]X|d[0-7])XX|5[bc]|[2c-f]X|X{1,3})".replace("X", "[0-9a-f]"))


@dataclass(frozen=True)
class Link:
    source: Path
    target: Path
    is_conditional: bool
    label: str | None
    line: int


@dataclass
class Drawing:
    nodes: dict[Path, int] = field(default_factory=dict)
    """Each with the line that first mentions it."""
    deferred: set[Path] = field(default_factory=set)
    links: list[Link] = field(default_factory=list)


def is_drawing(lines: list[tuple[int, str]]) -> bool:
    """Whether LangGraph drew this flowchart. No other can have a node named `__start__`."""
    return any(_OPENING.match(text) for _, text in lines)


def parse(lines: Lines, sketch: Sketch) -> Drawing:
    """Parse the statements, and give comments and notes to the sketch.

    Paths come from ids, because `subgraph` lines can be missing or frame the wrong nodes.
    """
    captions: dict[str, str] = {}
    titles: dict[str, str] = {}
    mentions: dict[str, int] = {}
    deferred: set[str] = set()
    arrows: list[tuple[int, re.Match[str]]] = []
    for number, whole in lines:
        text = whole.strip()
        if skipped_aside(number, text, lines):
            continue
        if text.startswith("%%"):
            sketch.comment(text[2:], number)
        elif arrow := _ARROW.fullmatch(text):
            arrows.append((number, arrow))
            mentions.setdefault(arrow["source"], number)
            mentions.setdefault(arrow["target"], number)
        elif node := _NODE.fullmatch(_with_metadata(text, number, lines)):
            caption, _, metadata = (node[2] or node[3] or node[4] or "").partition(_METADATA)
            caption = caption.removeprefix("<p>").removesuffix("</p>")
            if captions.setdefault(node[1], caption) != caption:
                problem = f"{quoted(captions[node[1]])} and {quoted(caption)} have one id, so their arrows look alike"
                raise refusal(number, f"{problem}. Upgrade langchain-core and draw the graph again.")
            mentions.setdefault(node[1], number)
            if "defer = True" in metadata.removesuffix(_METADATA_END).split("\n"):
                deferred.add(node[1])
        elif text.startswith("subgraph "):
            title = text.removeprefix("subgraph ")
            titles[_encoded(title)] = title
        elif text.rstrip(";") not in ("", "end") and not LOOKS.fullmatch(text.rstrip(";")):
            example = "`a --> b` or `a -. label .-> b`"
            raise refusal(number, f"{quoted(text)} is no node or arrow as LangGraph draws them, such as {example}")

    paths = {node: _path(node, captions.get(node, ""), titles) for node in mentions}
    decoded = (path[-1] for node, path in paths.items() if node not in captions and "\\" in node)
    if guessed := [name for name in decoded if not name.isascii()]:
        sketch.notes.append(f"Without styles a drawing does not spell names exactly. Check {listing(guessed)}.")
    return Drawing(
        {paths[node]: line for node, line in mentions.items()},
        {paths[node] for node in deferred},
        [Link(paths[each["source"]], paths[each["target"]], not each["solid"], _label(each), n) for n, each in arrows],
    )


def _with_metadata(text: str, number: int, lines: Lines) -> str:
    """A node's metadata, such as its interrupts, has a line for each entry."""
    if _METADATA not in text:
        return text
    parts = [text]
    while _METADATA_END not in parts[-1]:
        if (line := next(lines, None)) is None:
            raise refusal(number, f"the metadata of this node is never closed with {_METADATA_END}")
        parts.append(line[1].strip())
    return "\n".join(parts)


def _label(arrow: re.Match[str]) -> str | None:
    text = arrow["label"] or (arrow["piped"] or "").strip().strip('"')
    return re.sub(r"&nbsp;?(?:<br>&nbsp)?", " ", text).strip() or None


def _path(node: str, caption: str, titles: dict[str, str]) -> Path:
    """Captions and titles give exact names. Only a name that has neither is decoded from the id."""
    own = _encoded(caption)
    if caption and node in (own, _UNSAFE.sub("_", caption)):
        return (caption,)
    if caption and node.endswith(_COLON + own):
        return (*_path(node.removesuffix(_COLON + own), "", titles), caption)
    return tuple(titles.get(part) or _CODE.sub(lambda code: chr(int(code[1], 16)), part) for part in node.split(_COLON))


def _encoded(name: str) -> str:
    return _UNSAFE.sub(lambda match: f"\\{ord(match[0]):x}", name)
