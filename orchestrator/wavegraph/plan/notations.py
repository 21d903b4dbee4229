"""Finds the graph in a text, and the reader for its notation."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import chain

from wavegraph.exceptions import GraphError
from wavegraph.model.topology import Topology
from wavegraph.plan import edge_list, flowchart, langgraph, langgraph_syntax, state_diagram
from wavegraph.plan.assembly import assemble
from wavegraph.plan.limits import OWN, PlanLimits
from wavegraph.plan.mermaid import Lines, skip_block, skipped_aside
from wavegraph.plan.sketch import Sketch, refusal

_HEADER = re.compile(
    r"(?:(stateDiagram(?:-v2)?)|(?:flowchart(?:-elk)?|graph)(?:\s++(?:TB|TD|BT|LR|RL|[<>^v]))?)\s*+(?=;|%%|$)", re.I
)
_OTHER_DIAGRAM = re.compile(r"(\w+Diagram(?:-v2)?|\w+-beta|gantt|pie|journey|gitGraph|mindmap|timeline)\s*+$")
_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)\s*+([^`]*+)$")


def read_topology(text: str, limits: PlanLimits = OWN, note: Callable[[str], object] = lambda _: None) -> Topology:
    """Read an edge list or a Mermaid diagram, bare or in a Markdown fence. Raises `GraphError`, naming the line.

    `note` is called with a sentence for each thing that had to be assumed or renamed.
    """
    if len(text) > limits.characters:
        raise GraphError(f"the text has {len(text):,} characters, and the limit is {limits.characters:,}")
    lines = _fenced(list(enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1)))
    sketch = Sketch(limits)
    rest = iter(lines)
    number, first = _first_statement(rest, sketch)
    if header := _HEADER.match(first):
        reader = state_diagram if header[1] else langgraph if langgraph_syntax.is_drawing(lines) else flowchart
        reader.read(chain([(number, first[header.end() :])], rest), sketch)
    elif r"\n\t__start__" in first:
        raise refusal(number, "this is the repr of a drawing. Use what print(graph.get_graph().draw_mermaid()) shows.")
    elif other := _OTHER_DIAGRAM.match(first):
        raise refusal(number, f"a {other[1]} is no graph to run. Use a flowchart or a stateDiagram-v2.")
    elif re.match(r"(?:flowchart|graph|stateDiagram\S*)\s++\w", first):
        raise refusal(number, "a diagram opens with a line such as `flowchart TD` or `stateDiagram-v2`, and no more")
    else:
        edge_list.read(lines, sketch)
    topology = assemble(sketch)
    for sentence in sketch.notes:
        note(sentence)
    return topology


def _fenced(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The lines of a Markdown text's Mermaid block, or else of its only block. Without a fence, all lines."""
    blocks: list[tuple[int, str, list[tuple[int, str]]]] = []
    opened = ""
    for number, text in lines:
        fence = _FENCE.match(text)
        if fence and not opened:
            opened = fence[1]
            blocks.append((number, fence[2].lower(), []))
        elif fence and fence[1].startswith(opened) and not fence[2]:
            opened = ""
        elif opened:
            blocks[-1][2].append((number, text))
    blocks = [block for block in blocks if "mermaid" in block[1]] or blocks
    if len(blocks) > 1:
        raise refusal(blocks[1][0], f"a second block, after that of line {blocks[0][0]}. Give one graph at a time.")
    return blocks[0][2] if blocks else lines


def _first_statement(lines: Lines, sketch: Sketch) -> tuple[int, str]:
    """The first statement and its line number, after any front matter, directives and comments."""
    for number, text in lines:
        text = text.strip()
        if text == "---":
            skip_block(number, lines, "---")
        elif skipped_aside(number, text, lines):
            continue
        elif text.startswith("%%"):
            sketch.comment(text[2:], number)
        elif text and not text.startswith("#"):
            return number, text
    raise GraphError("the text holds no graph. The smallest is one line: a -> b")
