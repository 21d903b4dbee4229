"""What a reader has seen, in any notation: nodes, the boxes that hold them, arrows and options, each with its line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from wavegraph.exceptions import GraphError
from wavegraph.model.text import storable
from wavegraph.model.topology import END, START
from wavegraph.plan.limits import PlanLimits
from wavegraph.settings import bounds

_OPTIONS = re.compile(r"\s*+wavegraph(?:\s++([^:{]++))?:\s*+(\{.*)")


def refusal(line: int, problem: str) -> GraphError:
    return GraphError(f"line {line}: {problem}")


def quoted(text: str) -> str:
    """A piece of the source, short enough for a message."""
    return repr(storable(text.strip(), 60))


def terminal_or(name: str) -> str:
    return name.upper() if name.upper() in (START, END) else name


@dataclass
class Options:
    values: dict[str, Any] = field(default_factory=dict)
    line: int = 1


@dataclass
class Shape:
    line: int
    box: str | None = None
    is_box: bool = False
    is_graph: bool = False
    """Whether the box is a subgraph. If not, it is only a frame drawn around some nodes."""
    join: str | None = None
    name: str | None = None
    """The node's name, if that differs from its id."""


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    label: str | None
    line: int
    on_error: bool = False


class Sketch:
    """The parsed diagram. A node is keyed by its id, which is also its name unless an option gives another."""

    def __init__(self, limits: PlanLimits) -> None:
        self.shapes: dict[str, Shape] = {}
        self.arrows: list[Arrow] = []
        self.options: dict[str | None, Options] = {}
        """Each node's options by its id, and the graph's under `None`."""
        self.join = "all"
        self.open_boxes: list[str] = []
        self.notes: list[str] = []
        """What the reader assumed or changed, to be told to the user."""
        self.limits = limits
        self._most_nodes = limits.nodes or bounds().max_nodes

    def mention(self, node: str, line: int) -> None:
        """Add a node if it is new. As in Mermaid, it belongs to the innermost of the first boxes to mention it."""
        if node in (START, END):
            return
        shape = self.shapes.setdefault(node, Shape(line))
        if len(self.shapes) > self._most_nodes:
            raise refusal(line, f"there are too many nodes: the limit is {self._most_nodes:,}")
        if self.open_boxes and (shape.box is None or shape.box in self.open_boxes[:-1]):
            box = self.open_boxes[-1]
            if node != box and node not in self.boxes_around(box):
                shape.box = box

    def connect(
        self, sources: Iterable[str], targets: list[str], label: str | None, line: int, *, on_error: bool = False
    ) -> None:
        for source in sources:
            self.arrows += [Arrow(source, target, label, line, on_error) for target in targets]
            if len(self.arrows) > self.limits.arrows:
                raise refusal(line, f"there are too many arrows: the limit is {self.limits.arrows:,}")

    def open_box(self, box: str, line: int, *, is_graph: bool = False) -> None:
        if box in (START, END):
            raise refusal(line, f"{box} cannot hold other nodes. Rename it.")
        self.mention(box, line)
        self.shapes[box].is_box = True
        self.shapes[box].is_graph |= is_graph
        self.open_boxes.append(box)

    def close_box(self, word: str, line: int) -> None:
        if not self.open_boxes:
            raise refusal(line, f"{word!r} closes nothing")
        self.open_boxes.pop()

    def boxes_around(self, node: str) -> Iterator[str]:
        """Yield the boxes that hold a node, innermost first."""
        shape = self.shapes[node]
        for _ in range(self.limits.depth):
            if shape.box is None:
                return
            yield shape.box
            shape = self.shapes[shape.box]
        raise refusal(self.shapes[node].line, f"boxes are nested too deeply: the limit is {self.limits.depth}")

    def comment(self, text: str, line: int) -> None:
        """`wavegraph edit: {"join": "any"}` gives a node's options, and `wavegraph: {…}` the graph's."""
        if match := _OPTIONS.match(text):
            options = self.options.setdefault(match[1] and match[1].strip(), Options())
            options.line = line
            try:
                options.values |= json.loads(match[2])
            except (ValueError, RecursionError) as error:
                raise refusal(line, f'options must be JSON, such as {{"join": "any"}}: {error}') from None
