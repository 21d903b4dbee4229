"""Reads a Mermaid state diagram, as a state machine: one input is enough to enter a state, except at a `<<join>>`."""

from __future__ import annotations

import re
from collections import defaultdict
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
    kinds: dict[str, str] = {}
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
                _read_statement(statement.strip(), number, sketch, kinds)
    _label_the_rest(sketch, kinds)


def _read_statement(text: str, line: int, sketch: Sketch, kinds: dict[str, str]) -> None:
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
        elif kind and state in sketch.shapes:
            kinds[state] = kind
            if kind == "join":
                sketch.shapes[state].join = "all"
    elif text == "}":
        sketch.close_box("}", line)
    elif described := _DESCRIBED.fullmatch(text):
        sketch.mention(described[1], line)
    elif text:
        raise refusal(line, f"{quoted(text)} is no state and no transition. One looks like `review --> edit: fail`.")


def _label_the_rest(sketch: Sketch, kinds: dict[str, str]) -> None:
    """A state takes one of its transitions, so where it has several, those without a label are routes too.

    One of them is `else`, and several are named for their targets. Only the start and the bar of a fork or a join take
    all their transitions at once.
    """
    labels: dict[str, set[str]] = defaultdict(set)
    unlabelled: dict[str, set[str]] = defaultdict(set)
    for arrow in sketch.arrows:
        if arrow.label is None:
            unlabelled[arrow.source].add(arrow.target)
        else:
            labels[arrow.source].add(arrow.label)
    for index, arrow in enumerate(sketch.arrows):
        if arrow.label is not None or arrow.source == START:
            continue
        taken, kind, is_alone = labels[arrow.source], kinds.get(arrow.source), len(unlabelled[arrow.source]) == 1
        if taken or kind == "choice" or not (is_alone or kind):
            label = ELSE if is_alone and ELSE not in taken else arrow.target
            while label in taken:  # routes with one label would be taken together
                label = f"to {label}"
            sketch.arrows[index] = replace(arrow, label=label)
