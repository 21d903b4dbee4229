"""Reads a Mermaid state diagram, as a state machine: one input is enough to enter a state, except at a `<<join>>`."""

from __future__ import annotations

import re
from dataclasses import replace

from wavegraph.model.topology import END, START
from wavegraph.plan.mermaid import CLASS, LOOKS, Lines, skip_block, skipped_aside, unescape
from wavegraph.plan.sketch import Sketch, quoted, refusal

ELSE = "else"

_ID = r"\w[\w.]*+"
_STATE = rf"(\[\*\]|{_ID}){CLASS}"
_TRANSITION = re.compile(rf"{_STATE}\s*+(?:-->|→)\s*+{_STATE}\s*+(?::(.*))?")
_DESCRIBED = re.compile(rf"({_ID}){CLASS}\s*+(?::(?!.*-->).*)?")
_DECLARED = re.compile(
    rf'state\s++(?:"[^"]*+"\s*+as\s++)?({_ID}){CLASS}\s*+(?:(?:<<|\[\[)(fork|join|choice)(?:>>|\]\])|(\{{)|:.*)?'
)
_NOTE = re.compile(r'note\s++(?:(?:left|right) of\s++[^:]++(:.*)?|("[^"]*+"\s*+as\s.*))')
_IGNORED = re.compile(r"--|hide empty description|scale \d+ width")  # regions, which `--` parts, run side by side
_SEMICOLON = re.compile(r"(#\w+;)|;")


def read(lines: Lines, sketch: Sketch) -> None:
    sketch.join = "any"
    choices: set[str] = set()
    for number, whole in lines:
        if skipped_aside(number, whole.strip(), lines):
            continue
        text, _, comment = (part.strip() for part in whole.partition("%%"))
        sketch.comment(comment, number)
        if note := _NOTE.fullmatch(text):
            if not any(note.groups()):
                skip_block(number, lines, "end note")
        elif not (LOOKS.fullmatch(text.rstrip(";")) or _IGNORED.fullmatch(text)):
            for statement in _SEMICOLON.sub(lambda match: match[1] or "\n", text).split("\n"):
                _read_statement(statement.strip(), number, sketch, choices)
    _label_the_rest(sketch, choices)


def _read_statement(text: str, line: int, sketch: Sketch, choices: set[str]) -> None:
    if transition := _TRANSITION.fullmatch(text):
        source = START if transition[1] == "[*]" else transition[1]
        target = END if transition[2] == "[*]" else transition[2]
        sketch.mention(source, line)
        sketch.mention(target, line)
        if not source == target in (START, END):  # as in `END --> [*]`
            sketch.connect([source], [target], unescape((transition[3] or "").strip()) or None, line)
    elif declared := _DECLARED.fullmatch(text):
        state, kind, opens = declared.groups()
        sketch.mention(state, line)
        if opens:
            sketch.open_box(state, line, is_graph=True)
        elif kind == "choice":
            choices.add(state)
        elif kind == "join" and state in sketch.shapes:
            sketch.shapes[state].join = "all"
    elif text == "}":
        sketch.close_box("}", line)
    elif described := _DESCRIBED.fullmatch(text):
        sketch.mention(described[1], line)
    elif text:
        raise refusal(line, f"{quoted(text)} is no state and no transition. One looks like `review --> edit: fail`.")


def _label_the_rest(sketch: Sketch, choices: set[str]) -> None:
    """A state that chooses takes one transition, so the one without a label is a route too."""
    routers = {arrow.source for arrow in sketch.arrows if arrow.label is not None} - {START}
    otherwise: dict[str, str] = {}
    for index, arrow in enumerate(sketch.arrows):
        if arrow.label is None and (arrow.source in routers or arrow.source in choices):
            if otherwise.setdefault(arrow.source, arrow.target) != arrow.target:
                problem = f"{arrow.source!r} chooses one way, and has two without a label. Label this one."
                raise refusal(arrow.line, problem)
            sketch.arrows[index] = replace(arrow, label=ELSE)
