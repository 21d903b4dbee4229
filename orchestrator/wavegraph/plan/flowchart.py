"""Reads a Mermaid flowchart. A node's name is its id, a plain arrow is an edge, and a labelled one is a route."""

from __future__ import annotations

import re

from wavegraph.model.topology import END, START
from wavegraph.plan.mermaid import CLASS, LOOKS, Lines, skipped_aside, unescape
from wavegraph.plan.sketch import Sketch, quoted, refusal, terminal_or

ON_ERROR = "on_error"
"""The label that makes a dotted arrow a node's `on_error`."""

_ID = r"\w(?:\w|[-.](?=\w))*+"
_BRACKETS = ["((( )))", "(( ))", "([ ])", "[[ ]]", "[( )]", "{{ }}", "[ ]", "( )", "{ }", "> ]"]
_SHAPE = "|".join(
    rf'{re.escape(left)}(?:"[^"]*+"|[^][(){{}}"])*+{re.escape(right)}' for left, right in map(str.split, _BRACKETS)
)
_DATA = r'@\{(?:"[^"]*+"|[^}"])*+\}'
_NODE = re.compile(rf"\s*+(?:(\[\*\])|({_ID}){CLASS}(?:\s*+(?:{_SHAPE}))?{CLASS}({_DATA})?)\s*+")
_LINK = re.compile(
    rf"""(?:(?P<id>{_ID})@)?(?P<tail>[<ox](?=[-=]))?
    (?: (?P<plain>-{{2,}}+[>ox]|={{2,}}+[>ox]|-?\.++-[>ox]?|-{{3,}}+|={{3,}}+|~{{3,}}+|→)
        (?:\s*+\|(?P<piped>\s*+"[^"]*+"\s*+|[^|"]*+)\|)?
      | --(?P<on_line>\s*+"[^"]*+"\s*+|(?:(?!--)[^"])++)(?P<line>-{{2,}}+[>ox]?)
      | ==(?P<on_thick>\s*+"[^"]*+"\s*+|(?:(?!==)[^"])++)(?P<thick>={{2,}}+[>ox]?)
      | -\.(?P<on_dots>\s*+"[^"]*+"\s*+|[^."]++)(?P<dots>\.++-[>ox]?)
    )""",
    re.VERBOSE,
)
_SUBGRAPH = re.compile(rf"subgraph\b\s*+(?:({_ID})\s*+(?:{_SHAPE})?\s*+(?=;|%%|$)|[^;]*+)")
_END = re.compile(r"end\s*+(?=;|%%|$)")
_GAP = re.compile(r"[\s;]*+")
_INNER_TERMINAL = re.compile(rf"({START}|{END})__[0-9]+")  # ids are shared by all subgraphs, and each has its own ends
_LONGEST_STATEMENT = 50  # lines


def read(lines: Lines, sketch: Sketch) -> None:
    link_ids: set[str] = set()
    for number, text in lines:
        text = text.strip()
        if not skipped_aside(number, text, lines):
            _Line(_completed(text, number, lines), number, sketch, link_ids).read()


def _completed(text: str, number: int, lines: Lines) -> str:
    """Join following lines to this one until its quotes and `@{…}` are closed."""
    for _ in range(_LONGEST_STATEMENT):
        bare = re.sub(r'"[^"]*+"', "", text).partition("%%")[0]
        if LOOKS.fullmatch(text) or ('"' not in bare and bare.rfind("@{") <= bare.rfind("}")):
            return text
        text += "\n" + next(lines, (0, ""))[1].strip()
    raise refusal(number, "a quotation mark or a brace is never closed")


class _Line:
    def __init__(self, text: str, number: int, sketch: Sketch, link_ids: set[str]) -> None:
        self._text = text
        self._at = 0
        self._number = number
        self._sketch = sketch
        self._link_ids = link_ids

    def read(self) -> None:
        while self._take(_GAP) and self._at < len(self._text):
            if self._text.startswith("%%", self._at):
                self._sketch.comment(self._text[self._at + 2 :], self._number)
                return
            if box := self._take(_SUBGRAPH):
                self._sketch.open_box(box[1] or f"the subgraph of line {self._number}", self._number)
            elif self._take(_END):
                self._sketch.close_box("end", self._number)
            elif not self._take(LOOKS):
                self._chain()

    def _chain(self) -> None:
        sources = self._nodes(first=True)
        while self._at < len(self._text) and not self._text.startswith((";", "%%"), self._at):
            link = self._take(_LINK) or self._expected("an arrow such as --> or -->|label|")
            stroke = link["plain"] or link["line"] or link["thick"] or link["dots"]
            is_drawn = not stroke.startswith("~")
            if is_drawn and (link["tail"] or not stroke.endswith((">", "→"))):
                problem = f"{quoted(link[0])} does not say which node comes first. Draw an arrow: -->"
                raise refusal(self._number, problem)
            if link["id"]:
                self._link_ids.add(link["id"])
            label = _label(link["piped"] or link["on_line"] or link["on_thick"] or link["on_dots"] or "")
            targets = self._nodes(first=False)
            if is_drawn:
                on_error = "." in stroke and label == ON_ERROR
                self._sketch.connect(sources, targets, label, self._number, on_error=on_error)
            sources = targets

    def _nodes(self, *, first: bool) -> list[str]:
        nodes = []
        while True:
            node = self._take(_NODE) or self._expected("a node")
            if node[1]:
                nodes.append(START if first else END)
            elif not (node[3] and node[2] in self._link_ids):
                inner = _INNER_TERMINAL.fullmatch(node[2])
                nodes.append(inner[1] if inner else terminal_or(node[2]))
                self._sketch.mention(nodes[-1], self._number)
            if not self._text.startswith("&", self._at):
                return nodes
            self._at += 1

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _expected(self, what: str) -> re.Match[str]:
        rest = self._text[self._at :]
        place = f"before {quoted(rest)}" if rest.strip() else f"after {quoted(self._text)}"
        raise refusal(self._number, f"expected {what} {place}")


def _label(text: str) -> str | None:
    text = text.strip()
    return unescape(text.strip('"').strip("`").strip()) if text else None
