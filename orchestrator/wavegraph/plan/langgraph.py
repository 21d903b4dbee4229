"""Reads a LangGraph drawing as the wavegraph graph that does the same.

A solid arrow is an edge and a dotted one is a route. With `xray=True`, an arrow to or from a subgraph is drawn at the
subgraph's first or last node, and is moved back to the subgraph here.
"""

from __future__ import annotations

from collections.abc import Iterator

from wavegraph.engine.core.wiring import wiring_of
from wavegraph.model.text import listing
from wavegraph.model.topology import END, START, Topology
from wavegraph.plan.assembly import assemble
from wavegraph.plan.langgraph_syntax import Link, Path, parse
from wavegraph.plan.mermaid import Lines
from wavegraph.plan.sketch import Options, Sketch, refusal

_START, _END = "__start__", "__end__"
_TERMINALS = {_START: START, _END: END}


def read(lines: Lines, sketch: Sketch) -> None:
    drawing = parse(lines, sketch)
    nodes = _Nodes(sketch, drawing.nodes)
    for path in drawing.deferred:
        if path[-1] not in _TERMINALS:
            sketch.shapes[nodes.ids[path]].join = "settled"

    exits = {(link.source[:depth], link.source) for link in drawing.links for depth in _left(link)}
    for link in drawing.links:
        level = _level(link, exits)
        source, target = link.source[: level + 1], link.target[: level + 1]
        label = (link.label or _TERMINALS.get(target[-1], target[-1])) if link.is_conditional else None
        origin = nodes.entry_router(source[:-1], link.line) if label and source[-1] == _START else nodes.ids[source]
        sketch.connect([origin], [nodes.ids[target]], label, link.line)
        for depth in range(level + 1, len(link.target)):
            if link.target[depth] not in _TERMINALS:
                sketch.connect([START], [nodes.ids[link.target[: depth + 1]]], None, link.line)
    _settle_joins(sketch)


def _shared(link: Link) -> int:
    """How many subgraphs hold both ends of an arrow."""
    pairs = list(zip(link.source[:-1], link.target[:-1], strict=False))
    return next((depth for depth, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _left(link: Link) -> range:
    """The depths of the subgraphs that an arrow leaves."""
    return range(_shared(link) + 1, len(link.source))


def _level(link: Link, exits: set[tuple[Path, Path]]) -> int:
    """How many subgraphs an arrow belongs in. One from a subgraph's last node is outside it, wherever it leads."""
    shared = _shared(link)
    for depth in range(1, shared + 1):
        if (link.source[:depth], link.source) in exits or link.source[depth:] == (_END,):
            return depth - 1
    return shared


class _Nodes:
    """Adds nodes to a sketch. The id of each is its path as `--route` takes it, `outer/inner`."""

    def __init__(self, sketch: Sketch, drawn: dict[Path, int]) -> None:
        self.ids: dict[Path, str] = {}
        self._sketch = sketch
        self._taken = {path[:depth] for path in drawn for depth in range(1, sketch.limits.depth + 1)}
        self._entry_routers: dict[Path, str] = {}
        for path, line in drawn.items():
            if len(path) > sketch.limits.depth:
                raise refusal(line, f"subgraphs are nested too deeply: the limit is {sketch.limits.depth}")
            if not _TERMINALS.keys().isdisjoint(path[:-1]):
                raise refusal(line, f"{_START} and {_END} cannot hold other nodes")
            for depth in range(1, len(path) + 1):
                if path[:depth] not in self.ids:
                    self.ids[path[:depth]] = self._add_drawn(path[:depth], line)

    def entry_router(self, box: Path, line: int) -> str:
        """The node that carries the router of a conditional entry point, since START cannot."""
        if box not in self._entry_routers:
            node = self._entry_routers[box] = self._add(box, self._free(box, "start"), line)
            self._sketch.connect([START], [node], None, line)
            self._sketch.notes.append(f"START cannot have a router, so the node {node!r} was added to carry it.")
        return self._entry_routers[box]

    def _add_drawn(self, path: Path, line: int) -> str:
        box, name = path[:-1], path[-1]
        if name in _TERMINALS:
            return _TERMINALS[name]
        if name.startswith("_") or name in (START, END):
            name = self._free(box, name.lstrip("_") or "node")
            self._sketch.notes.append(f"{path[-1]!r} cannot be a node's name here, so it is planned as {name!r}.")
        return self._add(box, name, line)

    def _free(self, box: Path, name: str) -> str:
        while (*box, name) in self._taken or name in (START, END):
            name += "_"
        self._taken.add((*box, name))
        return name

    def _add(self, box: Path, name: str, line: int) -> str:
        node = f"{self.ids[box]}/{name}" if box else name
        if node in self._sketch.shapes:
            raise refusal(line, f"{node!r} is both a node's name and a node inside a subgraph. Rename one.")
        self._sketch.mention(node, line)
        if box:
            outer = self._sketch.shapes[node].box = self.ids[box]
            self._sketch.shapes[outer].is_box = self._sketch.shapes[outer].is_graph = True
            self._sketch.shapes[node].name = name
        return node


def _settle_joins(sketch: Sketch) -> None:
    """Assume settled joins. LangGraph draws `add_edge([a, b], c)` and two edges alike, and `settled` suits both."""
    joins = [node for node in _joins(assemble(sketch), "") if node in sketch.shapes]
    joins = [node for node in joins if "join" not in sketch.options.get(node, Options()).values]
    for node in joins:
        sketch.shapes[node].join = "settled"
    if joins:
        sketch.notes.append(
            f'The drawing does not show what a join waits for, so join="settled" is assumed for {listing(joins)}. '
            "Declare the same in your graph."
        )


def _joins(graph: Topology, prefix: str) -> Iterator[str]:
    for spec in graph.nodes:
        if spec.join == "all" and len(wiring_of(graph).inputs[spec.name]) > 1:
            yield prefix + spec.name
        if spec.graph:
            yield from _joins(spec.graph, f"{prefix}{spec.name}/")
