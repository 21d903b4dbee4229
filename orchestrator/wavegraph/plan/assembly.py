"""Turns a sketch into a topology, and refuses by line what no graph can be."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import fields, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from wavegraph.engine.core.paths import reach
from wavegraph.exceptions import DamagedRecord, WavegraphError
from wavegraph.model.formats import BASE_FORMAT, check_format
from wavegraph.model.text import did_you_mean, first_problem
from wavegraph.model.topology import END, START, Edge, NodeSpec, Topology
from wavegraph.plan.sketch import Arrow, Options, Sketch, refusal
from wavegraph.values.submission import check_id

T = TypeVar("T", NodeSpec, Topology)

_ADAPTERS: dict[type, TypeAdapter[Any]] = {shape: TypeAdapter(shape) for shape in (NodeSpec, Topology)}
_DRAWN = {"nodes", "edges", "routes", "graph"}
"""The fields that shapes and arrows give, and options cannot."""


def assemble(sketch: Sketch) -> Topology:
    if sketch.open_boxes:
        raise refusal(sketch.shapes[sketch.open_boxes[-1]].line, f"{sketch.open_boxes[-1]!r} is never closed")
    for node, options in sketch.options.items():
        if node is not None and node not in sketch.shapes:
            raise refusal(options.line, f"there is no node {node!r}.{did_you_mean(node, sketch.shapes)}")
    return _Assembly(sketch).graph(None, "sketch", sketch.options.get(None, Options()))


class _Assembly:
    """Builds the topologies of a sketch. A subgraph is keyed by the id of its box, and the outer graph by `None`."""

    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        used = {*sketch.options, *(end for arrow in sketch.arrows for end in (arrow.source, arrow.target))}
        self._graphs = {box for box, shape in sketch.shapes.items() if shape.is_graph or (shape.is_box and box in used)}
        home = {
            node: next((box for box in sketch.boxes_around(node) if box in self._graphs), None)
            for node, shape in sketch.shapes.items()
            if node in self._graphs or not shape.is_box
        }
        self._nodes: dict[str | None, list[str]] = defaultdict(list)
        for node, graph in home.items():
            self._nodes[graph].append(node)
        self._arrows: dict[str, list[Arrow]] = defaultdict(list)
        self._starts: dict[str | None, list[Arrow]] = defaultdict(list)
        for arrow in sketch.arrows:
            self._place(arrow, home)

    def _place(self, arrow: Arrow, home: dict[str, str | None]) -> None:
        source, target = arrow.source, arrow.target
        if source == END or target == START:
            raise refusal(arrow.line, "nothing leaves END, or enters START. If that is a node's name, rename it.")
        if source != START:
            if target != END and home[source] != home[target]:
                box = home[source] or home[target]
                problem = f"{source!r} -> {target!r} crosses the border of the subgraph {box!r}"
                raise refusal(arrow.line, f"{problem}. Draw it to or from {box!r} itself.")
            self._arrows[source].append(arrow)
        elif target != END:
            self._starts[home[target]].append(arrow)
        elif arrow.label is not None:
            raise _router_at_start(arrow)

    def graph(self, box: str | None, name: str, options: Options) -> Topology:
        line = self._sketch.shapes[box].line if box else 1
        specs = self._specs(self._nodes[box])
        if not specs:
            raise refusal(line, f"{f'{name!r} has' if box else 'there are'} no nodes")
        pairs = {
            (spec.name, specs[arrow.target].name)
            for node, spec in specs.items()
            for arrow in self._arrows[node]
            if arrow.label is None and arrow.target != END
        }
        starts = self._starts[box]
        if len({arrow.label for arrow in starts}) > 1:
            raise _router_at_start(next(arrow for arrow in starts if arrow.label is not None))
        first = [specs[arrow.target].name for arrow in starts] or _without_input(list(specs.values()), pairs)
        if not first:
            example = f"START -> {self._nodes[box][0]}"
            line = self._sketch.shapes[self._nodes[box][0]].line
            raise refusal(line, f"every node has an input, so nothing starts. Say what does, as in {example}")
        pairs.update((START, target) for target in first)

        # A sketch that sets no limit on its waves gets one that it cannot reach.
        ample = max(Topology.max_steps, sum(spec.max_visits for spec in specs.values()))
        values = {"name": name, "max_steps": ample, **options.values}
        try:
            check_format(values.pop("format", BASE_FORMAT), "the drawing")
        except DamagedRecord as error:
            raise refusal(options.line, str(error)) from None
        back = _declared_back(values.pop("back", []), pairs, options.line)
        topology = _validated(Topology, values, options.line, nodes=[], edges=[])
        edges = tuple(Edge(*pair, back.get(pair)) for pair in sorted(pairs))
        return replace(topology, nodes=tuple(specs.values()), edges=edges)

    def _specs(self, nodes: list[str]) -> dict[str, NodeSpec]:
        specs = {node: self._spec(node) for node in nodes}
        names: set[str] = set()
        for node, spec in specs.items():
            if spec.name in names:
                raise refusal(self._sketch.shapes[node].line, f"two nodes are named {spec.name!r}")
            names.add(spec.name)
        for node, spec in specs.items():
            if spec.on_error is not None and spec.on_error not in names:
                problem = f"on_error names {spec.on_error!r}, which is no node.{did_you_mean(spec.on_error, names)}"
                raise refusal(self._sketch.options[node].line, problem)
        return {node: self._with_jumps(spec, self._arrows[node], specs) for node, spec in specs.items()}

    def _spec(self, node: str) -> NodeSpec:
        shape = self._sketch.shapes[node]
        options = self._sketch.options.get(node) or Options(line=shape.line)
        values = {"name": shape.name or node, "join": shape.join or self._sketch.join, **options.values}
        inner = values.pop("graph") if node in self._graphs and isinstance(values.get("graph"), dict) else {}
        spec = _validated(NodeSpec, values, options.line)
        if spec.name.startswith("_") or spec.name in (START, END):
            raise refusal(
                options.line, f"{spec.name!r} cannot be a node's name: START, END and a leading '_' are taken"
            )
        if node in self._graphs:
            return replace(spec, graph=self.graph(node, spec.name, Options(inner, options.line)))
        return spec

    @staticmethod
    def _with_jumps(spec: NodeSpec, arrows: list[Arrow], specs: dict[str, NodeSpec]) -> NodeSpec:
        routes: dict[str, dict[str, None]] = {}
        for arrow in arrows:
            targets = [] if arrow.target == END else [specs[arrow.target].name]
            if arrow.on_error:
                if not targets or spec.on_error not in (None, *targets):
                    raise refusal(arrow.line, f"the on_error of {spec.name!r} must be one node")
                spec = replace(spec, on_error=targets[0])
            elif arrow.label is not None:
                routes.setdefault(arrow.label, {}).update(dict.fromkeys(targets))
        return replace(spec, routes={label: tuple(targets) for label, targets in routes.items()}) if routes else spec


def _validated(shape: type[T], values: dict[str, Any], line: int, **drawn: object) -> T:
    known = [field.name for field in fields(shape) if field.name not in _DRAWN]
    for name, value in values.items():
        if name not in known:
            raise refusal(line, f"there is no option {name!r}.{did_you_mean(name, known)}")
        if name in ("max_steps", "max_visits") and isinstance(value, int) and value < 1:
            raise refusal(line, f"{name} must be a whole number from 1")
    try:
        check_id(values["name"], "a name")
        made: T = _ADAPTERS[shape].validate_json(json.dumps(values | drawn, allow_nan=False), strict=True)
    except ValidationError as error:
        raise refusal(line, first_problem(error)) from None
    except (WavegraphError, ValueError, RecursionError) as error:
        raise refusal(line, str(error)) from None
    return made


def _declared_back(declared: object, pairs: set[tuple[str, str]], line: int) -> dict[tuple[str, str], bool]:
    back = {}
    for entry in declared if isinstance(declared, list) else [None]:
        match entry:
            case [str(source), str(target), bool(flag)] if (source, target) in pairs:
                back[source, target] = flag
            case _:
                raise refusal(line, 'back must list edges of the graph, as in [["fix", "check", true]]')
    return back


def _router_at_start(arrow: Arrow) -> Exception:
    return refusal(arrow.line, "the start cannot choose among labels. Put a node after it that does.")


def _without_input(specs: list[NodeSpec], pairs: set[tuple[str, str]]) -> list[str]:
    """The start nodes: those with no edge in, unless another such node routes to them. In a loop, the first named."""
    paths = {spec.name: list(spec.jumps) for spec in specs}
    for source, target in pairs:
        paths[source].append(target)
    fed = {target for _, target in pairs}

    def sift(names: list[str]) -> list[str]:
        kept: list[str] = []
        reached: set[str] = set()
        for name in names:
            if name not in reached:
                kept.append(name)
                reached.update(reach(paths, [name], through=lambda each: each not in reached))
        return kept

    return sift(sift([name for name in paths if name not in fed])[::-1])
