"""One level of a graph as SVG. Its elements have CSS classes, and the style sheet colours them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.text import printable
from wavegraph.model.topology import END, START, NodeSpec, Topology
from wavegraph.web.page.layout import Curve, Point, Size, in_ranks, in_rows

MOST_NODES = 2_000

_LONGEST_NAME = 28
_CHARACTER = 7.6
_NARROWEST = 104
_HEIGHT = 46
_DOT = 12
_MARGIN = 12


class _Arrow(NamedTuple):
    source: str
    target: str
    kind: str
    label: str = ""


def to_svg(graph: Topology) -> str:
    """A graph too large to lay out is drawn as rows of nodes, and its `desc` says so."""
    specs, arrows = graph.nodes[:MOST_NODES], list(_arrows(graph))
    terminals = [START, END] if any(arrow.target == END for arrow in arrows) else [START]
    index = {name: at for at, name in enumerate([*graph.specs, *terminals])}
    sizes = [_size(spec) for spec in specs]
    links = [(index[arrow.source], index[arrow.target], cell_len(_short(arrow.label))) for arrow in arrows]
    ranked = in_ranks([*sizes, *[(_DOT, _DOT)] * len(terminals)], links)
    layout = ranked or in_rows(sizes)

    width, height = (round(side) + 2 * _MARGIN for side in layout.size)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"-{_MARGIN} -{_MARGIN} {width} {height}")
    if ranked:
        _add(_add(svg, "marker", id="tip", orient="auto", overflow="visible"), "path", d="M0,-2.6 L5.4,0 L0,2.6 Z")
        for arrow, curve in zip(arrows, layout.curves, strict=True):
            _draw_arrow(svg, arrow, curve)
        for name, (x, y) in zip(terminals, layout.centres[len(specs) :], strict=True):
            _add(_add(svg, "circle", kind=f"terminal {name.lower()}", cx=x, cy=y, r=_DOT / 2 - 1), "title", name)
    else:
        which = f"The first {len(specs):,} of its {len(graph.nodes):,}" if graph.nodes[MOST_NODES:] else "Its"
        _add(svg, "desc", f"This graph is too large to draw with its edges. {which} nodes are shown as declared.")
    for spec, size, centre in zip(specs, sizes, layout.centres, strict=False):
        _draw_node(svg, spec, size, centre)
    return tostring(svg, encoding="unicode")


def _arrows(graph: Topology) -> Iterator[_Arrow]:
    for source in (START, *graph.specs):
        yield from (_Arrow(source, target, "plain") for target in graph.in_order(wiring_of(graph).targets[source]))
    for spec in graph.nodes:
        for label, targets in (spec.routes or {}).items():
            yield from (_Arrow(spec.name, target, "route", label) for target in targets or [END])
        if spec.on_error is not None:
            yield _Arrow(spec.name, spec.on_error, "on-error", "on error")


def _draw_arrow(svg: Element, arrow: _Arrow, curve: Curve) -> None:
    label = {"plain": None, "route": arrow.label, "on-error": True}[arrow.kind]
    group = _add(svg, "g", kind=f"edge {arrow.kind}", data_source=_exact(arrow.source), data_label=_exact(label))
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in curve.points)
    _add(group, "path", d=f"M{start} C{' '.join(rest)}", marker_end="url(#tip)")
    if curve.label:
        _add(group, "text", _short(arrow.label), x=curve.label[0], y=curve.label[1])


def _draw_node(svg: Element, spec: NodeSpec, size: Size, centre: Point) -> None:
    (width, height), (x, y) = size, centre
    kind = " ".join(word for word, applies in (("map", spec.map), ("subgraph", spec.graph)) if applies)
    corner = f"translate({x - width / 2:.1f} {y - height / 2:.1f})"
    classes = f"node {kind} undoable" if spec.undo else f"node {kind}"
    group = _add(svg, "g", kind=classes, transform=corner, data_name=_exact(spec.name))
    _add(group, "title", "\n".join(map(printable, [spec.name, *_details(spec)])))
    if spec.map:
        _add(group, "rect", kind="behind", x=4, y=-4, width=width, height=height, rx=8)
    _add(group, "rect", kind="box", width=width, height=height, rx=8)
    _add(group, "text", _short(spec.name), kind="name", x=12, y=19)
    _add(group, "text", kind, kind="note", x=12, y=35)
    if spec.graph:
        _add(group, "path", kind="opener", d=f"M{width - 16:.1f},{height / 2 - 5} l5,5 l-5,5")


def _details(spec: NodeSpec) -> Iterator[str]:
    """What a node's tooltip adds to its name."""
    if spec.inputs is not None:
        yield f"inputs: {', '.join(f'{outer} → {inner}' for inner, outer in spec.inputs.items()) or 'none'}"
    if spec.outputs is not None:
        yield f"outputs: {', '.join(f'{inner} → {outer}' for inner, outer in spec.outputs.items()) or 'none'}"
    if spec.several:
        yield "may take several routes"


def _size(spec: NodeSpec) -> Size:
    """A map has room for a count such as `9,000 / 10,000, 100 failed`."""
    text = max(cell_len(_short(spec.name)), 19 if spec.map else 0)
    return max(text * _CHARACTER + 24, _NARROWEST) + 16 * bool(spec.graph), _HEIGHT


def _short(name: str) -> str:
    text = printable(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _exact(name: str | bool | None) -> str:
    """As JSON, because XML cannot hold every character that a name can."""
    return json.dumps(name)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        shown = value if isinstance(value, str) else f"{value:g}"
        element.set("class" if name == "kind" else name.replace("_", "-"), shown)
    return element
