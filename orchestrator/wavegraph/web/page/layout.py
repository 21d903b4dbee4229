"""Lays out a graph's boxes and arrows. Graphviz gets only sizes and indexes, so it never interprets a user's name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, TypeAlias

from pygraphviz import AGraph  # type: ignore[import-untyped]

Point: TypeAlias = tuple[float, float]
Size: TypeAlias = tuple[float, float]
Link: TypeAlias = tuple[int, int, int]
"""The indexes of two boxes, and the number of characters in the label between them."""

MOST_BOXES = 300
MOST_LINKS = 600
_MOST_SPANS = 2_000
"""Graphviz places a point wherever a link passes a rank. Its time grows with those, and it holds the interpreter."""

_INCH = 72
_ROW = 1_100
_GAP = 12
_GRAPHVIZ = Lock()  # it keeps its state in globals


@dataclass(frozen=True)
class Curve:
    points: list[Point]
    """The start, then three for each cubic Bézier piece."""
    label: Point | None


@dataclass(frozen=True)
class Layout:
    size: Size
    centres: list[Point]
    curves: list[Curve]


def in_ranks(boxes: Sequence[Size], links: Sequence[Link]) -> Layout | None:
    """Lay the boxes out in ranks, from left to right. Returns `None` if that would take too long."""
    if len(boxes) > MOST_BOXES or len(links) > MOST_LINKS:
        return None
    with _GRAPHVIZ:
        with _dot(boxes, links, phase=1) as ranked:
            ranks = [int(node.attr["rank"]) for node in ranked.nodes()]
        if sum(abs(ranks[source] - ranks[target]) for source, target, _ in links) > _MOST_SPANS:
            return None
        with _dot(boxes, links) as placed:
            width, height = map(float, placed.graph_attr["bb"].split(",")[2:])
            edges = (placed.get_edge(source, target, str(key)) for key, (source, target, _) in enumerate(links))
            return Layout(
                (width, height),
                [_point(node.attr["pos"], height) for node in placed.nodes()],
                [_curve(edge.attr["pos"], edge.attr["lp"], height) for edge in edges],
            )


def in_rows(boxes: Sequence[Size]) -> Layout:
    """Lay the boxes out in rows, in their order, with no links."""
    width, height = (max(sides) + _GAP for sides in zip(*boxes, strict=True))
    across = max(int(_ROW // width), 1)
    centres = [((at % across + 0.5) * width, (at // across + 0.5) * height) for at in range(len(boxes))]
    return Layout((across * width, centres[-1][1] + height / 2), centres, [])


def _dot(boxes: Sequence[Size], links: Sequence[Link], **options: Any) -> AGraph:
    graph = AGraph(directed=True, strict=False, rankdir="LR", ranksep=0.7, nodesep=0.26, nslimit=4, **options)
    for index, (width, height) in enumerate(boxes):
        graph.add_node(index, label="", shape="box", fixedsize=True, width=width / _INCH, height=height / _INCH)
    for key, (source, target, characters) in enumerate(links):
        label = {"label": "n" * characters, "fontname": "Courier", "fontsize": 11} if characters else {}
        graph.add_edge(source, target, str(key), arrowsize=0.7, **label)
    graph.layout("dot")
    return graph


def _curve(spline: str, label: str | None, height: float) -> Curve:
    points = [_point(word, height) for word in spline.split()[1:]]  # the first is the arrow's tip
    return Curve(points, _point(label, height) if label else None)


def _point(text: str, height: float) -> Point:
    """Graphviz counts upwards, and SVG downwards."""
    x, y = map(float, text.split(","))
    return x, height - y
